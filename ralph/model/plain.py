"""`@record` is `@dataclass` without importing `inspect`, which would be a quarter of the time that `status` takes.

Defaults stay on the class, so they must be immutable.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dataclasses import dataclass as record
else:

    def record(cls):
        names = list(cls.__annotations__)
        required = {name for name in names if not hasattr(cls, name)}

        def __init__(self, *values, **named):
            vars(self).update(zip(names, values), **named)
            if not required <= vars(self).keys():
                raise TypeError(f"{cls.__name__} needs {', '.join(required - vars(self).keys())}")

        cls.__init__ = __init__
        return cls


__all__ = ["record"]
