"""Processes, files and assets: all that touches the operating system."""
