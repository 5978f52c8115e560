"""The one place that chooses between `posix/` and `windows/`. Each module there has a twin with the same names."""

import sys

if sys.platform == "win32":
    from .windows import disk, processes, programs
else:
    from .posix import disk, processes, programs

__all__ = ["disk", "processes", "programs"]
