"""The error that the agent sends back to the host."""


class Refusal(Exception):
    """`code` is one of the API's error codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message[:1000]
