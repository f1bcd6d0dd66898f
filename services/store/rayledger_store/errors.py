"""The error that the API and the web page turn into an HTTP response."""


class HttpError(Exception):
    """Its message is shown to the caller."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
