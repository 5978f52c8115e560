"""The sandbox, the launcher and GitHub. A vendored copy may delete this folder."""
