"""One run of an agent: its prompt, its command, its answer and its cost. Start with run.py."""
