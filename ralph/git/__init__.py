"""All that a runner says to git. Start with client.py."""
