"""The folders in which work is done, and all that Ralph does with git. Start with base.py."""
