"""The loop, an attempt, the queue, transitions and prompts. Start with loop.py."""
