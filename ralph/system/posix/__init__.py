"""Linux and macOS. The docstrings here also say what the twins in `windows/` do."""
