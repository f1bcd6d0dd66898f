"""An answer other than the one that was asked for."""


class HttpError(Exception):
    """Its message is written for people, and `status` is HTTP's."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
