"""Task files in and ticks out, plans, and the dependency graph."""
