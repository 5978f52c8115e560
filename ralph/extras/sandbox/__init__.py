"""--sandbox: the project's commands run in bubblewrap. specs/sandbox.md says what they see there."""
