"""Task files in Markdown."""
