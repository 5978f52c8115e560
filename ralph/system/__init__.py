"""Processes, git, files and assets: all that touches the platform."""
