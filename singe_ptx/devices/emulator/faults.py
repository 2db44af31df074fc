"""What stops a kernel. The scheduler adds the place, and raises a `DeviceError`."""


class Fault(Exception):
    """`lane` is the culprit's number in the batch, and `other` the index of a second instruction involved."""

    def __init__(self, reason: str, lane: int | None = None, other: int | None = None) -> None:
        super().__init__(reason)
        self.reason, self.lane, self.other = reason, lane, other


class Unsupported(Fault):
    def __init__(self, what: str) -> None:
        super().__init__(f"the emulator does not support {what}")
