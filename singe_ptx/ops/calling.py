"""What makes a function one of `ops`: a call allocates the results and runs the recipe's program."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from ..arguments.layout import Layout
from ..arguments.readers import is_array, read_array
from ..arguments.tensors import PLAIN_TYPES
from ..calling.bound import BoundCall
from ..calling.program import Program
from ..calling.recognition import Names, Values
from ..calling.repeat import Repeat, Repeats, Results
from ..errors import ArgumentError, SingeError
from ..kernels.plan import SCRATCH
from . import kinds
from .front import Operation
from .recipe import OUT

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)

OPERATIONS: dict[str, Operation] = {}


class Function(Protocol[Parameters, Result]):
    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...

    @overload
    def __call__(self, *args: Any, out: Any, **kwargs: Any) -> Result: ...


class _TensorRepeat(Repeat):
    """A call on tensors, whose results and scratch memory come from torch."""

    def __init__(self, front: Operation, call: BoundCall, values: Values, keywords: Names, like: Any) -> None:
        super().__init__(front, call, values, keywords)
        self._front, self._given = front, dict(self._addresses)
        self._layouts, self._settings = front.key_of(call.arguments)
        self._like = [value is like for value in values].index(True)
        self._may_need_gradient = any(getattr(value, "requires_grad", False) for value in values)
        self._torch = sys.modules["torch"]
        self._take(call.program, values)

    def _take(self, program: Program, values: Values) -> None:
        """The addresses of the arrays that are made for each call follow the arguments in `late`."""
        made = _to_make(program, like := values[self._like])
        self._program, self._count = program, len(program.results)
        self._addresses = [*self._given.items(), *enumerate(made, len(values))]
        self._makers = [kinds.maker(like, layout) for layout in made.values()]

    def resized(self, values: Values) -> Repeat | None:
        layouts, tensors = dict(self._layouts), []
        for i, misalignment, _, itemsize in self._tensors:
            name, tensor = self._given[i], values[i]
            layouts[name] = layout = Layout(layouts[name].dtype, tuple(tensor.shape), tensor.stride(), misalignment)
            if not (itemsize and (span := layout.span)):  # an empty tensor is read otherwise
                return None
            tensors.append((i, misalignment, span, itemsize))
        try:
            program = self._front.program_for(self._device, tuple(layouts.items()), self._settings)
        except ArgumentError:
            return None
        other = object.__new__(_TensorRepeat)
        other.__dict__ = self.__dict__ | {
            "recognise": None,
            "successor": None,
            "_latest": ([], {}),
            "_tensors": tensors,
        }
        other._take(program, values)
        return other

    def run(self, values: Values, late: list[Any], stream: Any) -> Results | None:
        torch = self._torch
        if (self._may_need_gradient and torch.is_grad_enabled()) or torch.autograd.forward_ad._current_level >= 0:
            return None
        made = []
        for make in self._makers:
            made.append(tensor := make())
            late.append(tensor.data_ptr())
        return None if Repeat.run(self, values, late, stream) is None else made[: self._count]


def operation(
    counted: str | None = None, /, **shapes: str
) -> Callable[[Callable[Parameters, Result]], Function[Parameters, Result]]:
    """Takes the shape of each array, as `shapes.py` writes them. A function that returns an array gains `out=`.

    `counted` names the array whose length changes from call to call, if that is not the first.
    """

    def decorate(function: Callable[Parameters, Result]) -> Function[Parameters, Result]:
        front = OPERATIONS[function.__name__] = Operation(function, shapes, counted)
        repeats = Repeats()

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
                _refuse_to_compile(torch, function.__name__)
            values, keywords = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
            results, key = repeats.run(values, keywords, None)
            if results is None:
                bound = BoundCall.of(front, None, args, kwargs)
                like = next((each for each in values if is_array(each)), None) if args else _first_array(front, kwargs)
                if key and type(like) in PLAIN_TYPES and bound.is_on_device:
                    repeats.add(key, repeat := _TensorRepeat(front, bound, values, keywords, like))
                    results = repeat.run(values, [*values], None)
                if results is None:
                    results = _run(bound, like)
            for position, name in front.updated.items():
                kinds.note_update(args[position] if position < len(args) else kwargs.get(name))
            if kwargs and (out := kwargs.get(OUT)) is not None:
                kinds.note_update(out)
                results = [out, *results]
            return results[0] if len(results) == 1 else tuple(results) or None

        call.__signature__ = front.public_signature  # type: ignore[attr-defined]
        return call

    return decorate


def _first_array(front: Operation, kwargs: dict[str, Any]) -> Any:
    return next((kwargs[name] for name in front.arrays if is_array(kwargs.get(name))), None)


def _to_make(program: Program, like: Any) -> Mapping[str, Layout]:
    """In a graph that torch captures, scratch memory from torch is just an address, where ours would add two nodes."""
    if program.scratch_bytes and getattr(like, "is_cuda", False):
        return {**program.results, SCRATCH: Layout("u8", (program.scratch_bytes,), (1,))}
    return program.results


def _run(call: BoundCall, like: Any) -> list[Any]:
    made = {name: kinds.maker(like, layout)() for name, layout in _to_make(call.program, like).items()}
    call.arguments.operands |= {name: read_array(array) for name, array in made.items()}
    call.arguments.written |= set(made)
    call.run(None)
    return [kinds.returned(like, made[name]) for name in call.program.results]


def _refuse_to_compile(torch: Any, name: str) -> None:
    message = f"torch.compile cannot trace ops.{name}; call singe_ptx.torch_ops.{name} in its place"
    torch._dynamo.graph_break(msg=message)
    raise SingeError(message)
