"""Entry point for `python -m ralph`, `python path/to/ralph` and a zip of this folder."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    name = __package__
    if not name:
        # Run by path: mount the folder as a package, whatever it is called, and stop it shadowing other modules.
        name, folder = "ralph", os.path.dirname(os.path.abspath(__file__))
        sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [folder]
    else:
        # `-m` puts the project on the path, where a file that an agent writes would pass for a module of Python's.
        sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]
    sys.exit(importlib.import_module(f"{name}.cli.main").main())
