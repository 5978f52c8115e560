"""The job folder, and requests to a live runner."""
