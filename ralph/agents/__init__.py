"""Running coding agents: their prompts, commands, answers and cost. Start with roles.py, then run.py."""
