"""What a planner returns. A plan holds no address, so it serves every call with the same layouts and sizes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

from ..devices.protocol import TensorShape
from ..devices.traits import Geometry, Traits, sides
from ..errors import SingeError
from ..source.parser import first_entry
from ..source.syntax import Function
from ..source.text import Source
from .arithmetic import round_up

SCRATCH = "<scratch>"
SPARE_SCRATCH_BYTES = 64 * 2**20  # what a call may take beyond the size of its operands
_SCRATCH_ALIGNMENT = 256


class Pointer(NamedTuple):
    """The address of the array parameter `name`, plus `offset` bytes."""

    name: str
    offset: int = 0

    def advanced(self, nbytes: int) -> "Pointer":
        return Pointer(self.name, self.offset + nbytes)


def pointers(*names: str) -> dict[str, Pointer]:
    """For an entry whose parameters are named as the arrays are."""
    return {name: Pointer(name) for name in names}


class Late(NamedTuple):
    """The value of the float parameter `name`, which may change from call to call under one plan."""

    name: str


class TensorMap(NamedTuple):
    base: Pointer
    tensor: TensorShape


Argument: TypeAlias = int | float | bytes | Pointer | Late | TensorMap


@dataclass(frozen=True, eq=False)
class Code:
    source: Source
    entry: Function
    exports: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self.entry.parameters]

    @cached_property
    def is_dependent(self) -> bool:
        return "griddepcontrol.wait;" in self.source.text


class Variant(NamedTuple):
    """A file under ptx/ with values for its constants."""

    file: str
    constants: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, file: str, traits: Traits, **constants: Any) -> "Variant":
        return cls(file, (("ARCH", traits.tier), *constants.items()))

    def code(self) -> Code:
        return _expanded(self)

    @property
    def exports(self) -> Mapping[str, Any]:
        """What the file sets at its top level, such as THREADS and SHARED_BYTES."""
        return _expanded(self).exports

    def __str__(self) -> str:
        return " ".join((f"ptx/{self.file}", *(f"{name}={value}" for name, value in self.constants)))


@lru_cache(maxsize=1024)
def _expanded(variant: Variant) -> Code:
    from ..source.templates import expand  # Jinja is slow to import, and from_ptx never needs it

    source, exports = expand(variant.file, dict(variant.constants))
    return Code(source, first_entry(source), exports)


class Loadable(NamedTuple):
    """A step as a device takes it."""

    code: Code
    geometry: Geometry
    arguments: list[Argument]
    variant: Variant
    why: str


class Step(NamedTuple):
    """One launch. `arguments` go by the names of the entry's parameters; `why` is the reason for this variant."""

    variant: Variant
    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    arguments: Mapping[str, Argument]
    why: str
    shared_bytes: int = 0
    spreads: bool = False  # as in `Geometry`
    cluster: int | tuple[int, ...] | None = None  # where the file leaves that to the launch

    @classmethod
    def of(
        cls,
        variant: Variant,
        grid: int | tuple[int, ...],
        arguments: Mapping[str, Argument],
        why: str,
        spreads: bool = False,
        cluster: int | tuple[int, ...] | None = None,
    ) -> "Step":
        """For a file that exports its THREADS, and its SHARED_BYTES if it has dynamic shared memory."""
        exports = variant.exports
        return cls(variant, grid, exports["THREADS"], arguments, why, exports.get("SHARED_BYTES", 0), spreads, cluster)

    def loadable(self) -> "Loadable":
        return Loadable(self.variant.code(), self.geometry(), self.ordered_arguments(), self.variant, self.why)

    def geometry(self) -> Geometry:
        cluster, dependent = sides(self.cluster) if self.cluster else None, self.variant.code().is_dependent
        return Geometry(sides(self.grid), sides(self.block), self.shared_bytes, cluster, dependent, self.spreads)

    def ordered_arguments(self) -> list[Argument]:
        names = self.variant.code().parameter_names
        ordered = list(map(self.arguments.get, names))
        if len(names) != len(self.arguments) or None in ordered:
            unmatched = ", ".join(sorted(set(names) ^ set(self.arguments)))
            raise SingeError(f"the plan and the entry of {self.variant} disagree on the parameters {unmatched}")
        return cast(list[Argument], ordered)


@dataclass
class Plan:
    """Steps run in order. Scratch memory comes with unspecified contents, and lasts for the one call."""

    steps: list[Step] = field(default_factory=list)
    scratch_bytes: int = 0

    def reserve(self, nbytes: int) -> Pointer:
        """A piece of scratch memory, aligned to 256 bytes."""
        start = round_up(self.scratch_bytes, _SCRATCH_ALIGNMENT)
        self.scratch_bytes = start + nbytes
        return Pointer(SCRATCH, start)
