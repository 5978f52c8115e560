"""The folders in which work is done, and the checkout in which it arrives. Start with base.py."""
