"""The loop, and everything that one attempt at a task goes through."""
