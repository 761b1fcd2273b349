"""What can go wrong with a cluster, as opposed to the data."""


class ClusterError(RuntimeError):
    """Workers failed, stalled or kept dying. The message names them."""


class Interrupted(Exception):
    """Ends one worker's part in a fit, for a cause that lies elsewhere. Only the client can tell which."""

    def __init__(self, message: str, late: list[str] | None = None) -> None:
        super().__init__(message)
        self.late = late  # after a missed deadline, the workers that may be to blame
