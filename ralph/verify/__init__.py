"""Two commits in, a verdict out. Nothing here knows of jobs. Start with verify.py."""
