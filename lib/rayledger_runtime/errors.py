"""Errors that are meant for people."""


class UserError(Exception):
    """Ends the program with one line, which says what is wrong and what to do."""

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def describe(error: BaseException) -> str:
    """One line, also for errors such as TimeoutError that have no text."""
    return " ".join(str(error).split()) or type(error).__name__
