"""How a kernel is declared: its parameters, and the functions that check and plan a call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from ..arguments import scalars
from ..devices.traits import Traits
from .plan import Plan

if TYPE_CHECKING:
    from .call import Call

REQUIRED: Any = object()

Sample = dict[str, Any]  # the arguments of a call, with a `Layout` for each array
Samples = Iterator[Sample]


@dataclass(frozen=True)
class Array:
    name: str
    dtypes: tuple[str, ...]
    role: Literal["in", "out", "inout"] = "in"
    same_view_as: tuple[str, ...] = ()  # a written array may be exactly the same view as these, for work in place
    default: Any = REQUIRED  # or None, or a number
    keyword_only: bool = False
    number: str = ""  # the type of a number that may take its place: a contract sees None, and a plan passes `Late`
    may_be_packed: bool = False  # whether it takes a QuantizedWeight

    @property
    def annotation(self) -> str:
        dtypes = "|".join(self.dtypes) if len(self.dtypes) < 6 else "any"
        return f"{self.role} {dtypes}*" + f" or {self.number}" * bool(self.number)


@dataclass(frozen=True)
class Scalar:
    """A default of None means that the contract infers the value."""

    name: str
    type: str  # a dtype's short name, "pair" of integers, "str" with `choices`, or "element" with `element_of`
    default: Any = None
    choices: tuple[str, ...] = ()
    keyword_only: bool = False
    element_of: str = ""  # an earlier array, whose dtype the value takes; the kernel gets its bytes, repeated to a u64

    @property
    def annotation(self) -> str:
        return self.type

    @property
    def is_late(self) -> bool:
        """Floats are not shown to contracts and planners, so that one plan serves all their values."""
        return self.type in ("f32", "f64", "element")

    def convert(self, value: Any) -> Any:
        return scalars.choice(value, self.choices) if self.choices else scalars.CONVERTERS[self.type](value)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One public name.

    `describe` fills in what a call omitted, checks it, and returns a frozen problem. `plan` is a pure function of that
    problem and the device's traits. `samples` gives calls that between them reach every value of each
    constant that `plan` can choose; the first is a typical one.
    """

    name: str
    summary: str
    parameters: tuple[Array | Scalar, ...]
    describe: Callable[["Call"], Any]
    plan: Callable[[Any, Traits], Plan]
    samples: Callable[[], Samples]

    @cached_property
    def by_name(self) -> dict[str, Array | Scalar]:
        return {parameter.name: parameter for parameter in self.parameters}

    @cached_property
    def arrays(self) -> list[Array]:
        return [parameter for parameter in self.parameters if isinstance(parameter, Array)]

    @cached_property
    def optional_floats(self) -> list[str]:
        """Those with a default of None. A contract sees True for each that was given, and never its value."""
        scalars = (each for each in self.parameters if isinstance(each, Scalar))
        return [each.name for each in scalars if each.is_late and each.default is None]

    @cached_property
    def written(self) -> list[Array]:
        return [array for array in self.arrays if array.role != "in"]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Of all that a contract sees."""
        scalars = {each.name: each.default for each in self.parameters if isinstance(each, Scalar) and not each.is_late}
        return dict.fromkeys(array.name for array in self.arrays) | scalars
