"""Prompts, skills, templates and the demo project."""
