"""The errors that the command line turns into a message, a hint and an exit status."""


class PodbakeError(Exception):
    """Something failed. The message says what and where; the hint says what to do."""

    exit_status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class InputError(PodbakeError):
    """A file, an argument or a setting is wrong."""

    exit_status = 2
