"""Linux and macOS. The docstrings here also hold for the functions of the same names in `windows/`."""
