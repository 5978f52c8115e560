"""The job folder, the workspace lock and requests to a live runner."""
