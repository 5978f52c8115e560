"""State in, text out."""
