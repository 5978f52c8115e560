"""The loop, an attempt, the queue, transitions and prompts. It runs no git command itself. Start with loop.py."""
