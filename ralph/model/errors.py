"""The ways in which an operation ends early."""


class RalphError(Exception):
    """An expected failure: one sentence with the cause and the next step."""

    def __init__(self, code: str, message: str, exit_status: int = 2) -> None:
        super().__init__(message)
        self.code = code
        self.exit_status = exit_status


class JobBlocked(Exception):
    """Something that only the user can fix stops the whole job. No retry is spent on it."""


class Interrupted(Exception):
    """The step in flight was told to end: by a signal, a request or a limit."""


def explain(error: OSError) -> str:
    return f"{error.strerror or error}: {error.filename}" if error.filename else str(error.strerror or error)
