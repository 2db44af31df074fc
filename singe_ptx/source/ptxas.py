"""Assembling PTX with NVIDIA's ptxas, for checks only: kernels are always loaded as text."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..errors import SingeError
from .text import Source

TIMEOUT_SECONDS = 600
OLDEST_ARCH = 75  # ptxas 13 reads older targets but writes no code for them

_MESSAGE = re.compile(r"^ptxas (?:[^\n]*?, line (\d+); )?(error|fatal|warning|info) *: (.*)$", re.MULTILINE)
_RESOURCES = re.compile(
    r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads\s+"
    r"ptxas info +: Used (\d+) registers(?:[^\n]*?(\d+) bytes smem)?"
)


class Message(NamedTuple):
    line: int | None  # of the assembled text
    is_error: bool
    text: str


class Resources(NamedTuple):
    entry: str
    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_bytes: int

    def __str__(self) -> str:
        memory = f"{self.shared_bytes} bytes of static shared memory, {self.stack_bytes} of stack"
        return f"{self.registers} registers, {memory}, {self.spill_bytes} of spills"


@dataclass(frozen=True)
class Assembly:
    arch: str
    succeeded: bool
    messages: list[Message]
    resources: list[Resources]
    cubin: bytes


def messages_in(log: str) -> list[Message]:
    """The errors and warnings in the output of ptxas, or of the driver's JIT, which is the same assembler."""
    return [
        Message(int(line) if line else None, level in ("error", "fatal"), text.strip())
        for line, level, text in _MESSAGE.findall(log)
        if (level != "info" or "Performance Loss" in text) and "aborted due to errors" not in text
    ]


@cache
def from_wheel(major: int) -> str | None:
    """The ptxas of this environment's NVIDIA wheel for CUDA 12 or 13."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia.submodule_search_locations or ()) if nvidia else ()
    found = (shutil.which("ptxas", path=Path(root, "cu13" if major == 13 else "cuda_nvcc", "bin")) for root in roots)
    return next(filter(None, found), None)


def executable() -> str:
    """ptxas from this environment's NVIDIA wheel, else from PATH."""
    if found := from_wheel(13) or from_wheel(12) or shutil.which("ptxas"):
        return found
    raise SingeError("ptxas was not found: put it on PATH, or run `pip install nvidia-cuda-nvcc`")


def own_arch(source: Source) -> str:
    """The architecture that a module's .target line names, or the oldest that ptxas can write for."""
    match = re.search(r"^[^/\n]*?\.target\s+(?:sm|compute)_(\d{2,3})([af]?)", source.text, re.MULTILINE)
    return f"sm_{match[1]}{match[2]}" if match and int(match[1]) >= OLDEST_ARCH else f"sm_{OLDEST_ARCH}"


def assemble(source: Source, arch: str | None = None, program: str | None = None) -> Assembly:
    arch = arch or own_arch(source)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input.ptx").write_bytes(source.text.encode("utf-8", "replace"))
        command = [program or executable(), "-v", f"--gpu-name={arch}", "--output-file=output.cubin", "input.ptx"]
        try:
            run = subprocess.run(command, cwd=folder, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SingeError(f"ptxas did not run to its end: {error}") from None
        cubin = Path(folder, "output.cubin").read_bytes() if run.returncode == 0 else b""
    log = (run.stdout + run.stderr).decode(errors="replace")
    messages = messages_in(log)
    if run.returncode and not any(message.is_error for message in messages):
        messages.append(Message(None, True, log.strip() or f"ptxas ended with status {run.returncode}"))
    resources = [
        Resources(entry, int(registers), int(shared or 0), int(stack), int(stores) + int(loads))
        for entry, stack, stores, loads, registers, shared in _RESOURCES.findall(log)
    ]
    return Assembly(arch, run.returncode == 0, messages, resources, cubin)
