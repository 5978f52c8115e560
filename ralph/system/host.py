"""The one place that chooses between `posix/` and `windows/`. Each module there has a twin with the same names."""

import sys

if sys.platform == "win32":
    from .windows import background, disk, families, locks, machine, proctable, programs
else:
    from .posix import background, disk, families, locks, machine, proctable, programs

__all__ = ["background", "disk", "families", "locks", "machine", "proctable", "programs"]
