"""The exceptions that the package raises."""


class SingeError(Exception):
    """Base of every error of this package."""


class ArgumentError(SingeError, ValueError):
    """A call was refused before anything was launched or written."""


class CompileError(SingeError):
    """PTX could not be read or loaded. `log` is the JIT's text; `file`, `line` and `column` place the first error."""

    offset = 0  # of that place in the text that was read, which for a template is its expansion

    def __init__(
        self, reason: str, file: str | None = None, line: int | None = None, column: int | None = None, log: str = ""
    ) -> None:
        place = ":".join(str(part) for part in (file, line, column) if part is not None)
        super().__init__((f"{place}: {reason}" if place else reason) + (f"\n{log}" if log else ""))
        self.reason, self.file, self.line, self.column, self.log = reason, file, line, column, log


class DeviceError(SingeError):
    """The driver, or the emulator, reported a failure."""


class ArchitectureError(CompileError, DeviceError):
    """PTX needs more than its target or the emulated GPU has: a fault of the text and a limit of the device alike."""


class LaunchLimitError(ArgumentError, DeviceError):
    """A launch shape is past what the device can do: a fault of the call and a limit of the device alike."""
