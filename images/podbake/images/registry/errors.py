"""What can go wrong with a registry."""

from podbake.core.errors import PodbakeError


class RegistryError(PodbakeError):
    """The registry refused, or sent something wrong."""

    def __init__(
        self, message: str, hint: str = "", *, status: int = 0, codes: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message, hint)
        self.status = status
        self.codes = codes  # such as "BLOB_UNKNOWN"


class Interrupted(RegistryError):
    """The connection broke or the registry is busy: another try may succeed."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message, "Run it again; layers that arrived whole are not moved twice.")
        self.retry_after = retry_after
