"""The one place that chooses between `posix/` and `windows/`, whose modules have the same functions."""

import sys

if sys.platform == "win32":
    from .windows import disk, processes, programs
else:
    from .posix import disk, processes, programs

__all__ = ["disk", "processes", "programs"]
