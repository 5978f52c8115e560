"""A job's checks: which apply, how they stood before any work, and the gates. verify/ gives the verdicts."""
