"""What makes a function one of `ops`: a call allocates the results and runs the recipe's program."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ..arguments.layout import Layout
from ..arguments.readers import read_array
from ..arguments.tensors import PLAIN_TYPES
from ..calling.bound import BoundCall
from ..calling.recognition import Names, Values
from ..calling.repeat import Repeat, Repeats
from ..errors import SingeError
from ..kernels.plan import SCRATCH
from . import kinds
from .front import Operation

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

OPERATIONS: dict[str, Operation] = {}


class _TensorRepeat(Repeat):
    """A call on tensors, whose results and scratch memory come from torch."""

    def __init__(
        self, front: Operation, call: BoundCall, values: Values, keywords: Names, made: dict[str, Any]
    ) -> None:
        super().__init__(front, call, values, keywords, tuple(made))
        self._makers = list(made.values())
        self._count = len(call.program.results)
        self._may_need_gradient = any(getattr(value, "requires_grad", False) for value in values)

    def results(self, values: Values, late: list[Any]) -> list[Any] | None:
        torch = sys.modules["torch"]
        if (self._may_need_gradient and torch.is_grad_enabled()) or torch.autograd.forward_ad._current_level >= 0:
            return None
        made = []
        for make in self._makers:
            made.append(tensor := make())
            late.append(tensor.data_ptr())
        return made[: self._count] if self.run(values, late, None) else None


def operation(**shapes: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Takes the shape of each array, as `shapes.py` writes them."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        front = OPERATIONS[function.__name__] = Operation(function, shapes)
        repeats = Repeats[_TensorRepeat]()

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
                _refuse_to_compile(torch, function.__name__)
            values, keywords = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
            repeat, late, key = repeats.find(values, keywords)
            results = repeat.results(values, late) if repeat else None
            if results is None:
                bound = BoundCall.of(front, None, args, kwargs)
                like = args[0] if args else kwargs[front.arrays[0]]
                results, makers = _run(bound, like)
                if key and bound.is_on_device and type(like) in PLAIN_TYPES:
                    repeats.add(key, _TensorRepeat(front, bound, values, keywords, makers))
            for name in front.updated:
                kinds.note_update(
                    args[front.positional.index(name)] if name in front.positional[: len(args)] else kwargs.get(name)
                )
            return results[0] if len(results) == 1 else tuple(results) or None

        return call

    return decorate


def _run(call: BoundCall, like: Any) -> tuple[list[Any], dict[str, Callable[[], Any]]]:
    """The results, and what made each array for the call."""
    program, arguments = call.program, call.arguments
    layouts = dict(program.results)
    # In a graph that torch captures, its memory is just an address, where ours would add two nodes.
    if program.scratch_bytes and getattr(like, "is_cuda", False):
        layouts[SCRATCH] = Layout.compact("u8", program.scratch_bytes)
    makers = {name: kinds.maker(like, layout) for name, layout in layouts.items()}
    made = {name: make() for name, make in makers.items()}
    arguments.operands |= {name: read_array(array) for name, array in made.items()}
    arguments.written |= set(made)
    call.run(None)
    return [kinds.returned(like, made[name]) for name in program.results], makers


def _refuse_to_compile(torch: Any, name: str) -> None:
    message = f"torch.compile cannot trace ops.{name}; call singe_ptx.torch_ops.{name} in its place"
    torch._dynamo.graph_break(msg=message)
    raise SingeError(message)
