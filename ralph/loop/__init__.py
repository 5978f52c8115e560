"""Which task is next, and its way to the branch. Read loop.py, then attempt.py, then land.py."""
