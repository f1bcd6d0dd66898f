"""Errors that are shown to the user."""


class UserError(Exception):
    """Ends the program with one line: what is wrong and, if there is a remedy, what to do about it."""

    def __init__(self, problem: str, remedy: str = "", exit_code: int = 2) -> None:
        super().__init__(f"{problem}; {remedy}" if remedy else problem)
        self.problem = problem
        self.remedy = remedy
        self.exit_code = exit_code


def describe(error: BaseException) -> str:
    """An error as one line. Errors without text, such as TimeoutError, give their class name."""
    return " ".join(str(error).split()) or type(error).__name__
