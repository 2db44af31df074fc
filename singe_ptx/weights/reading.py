"""Checked access to a checkpoint's tensors and settings. Each refusal names the tensor or the key."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from ..arguments.readers import read_array
from ..arguments.scalars import shown
from ..errors import ArgumentError
from ..kernels.arithmetic import round_up
from ..kernels.packed.packing import CHUNK, MAX_LENGTH
from .memory import naming, on_host

_MAX_JSON_BYTES = 2**16


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def group_length(group: Any, width: int) -> int:
    """In whole chunks, and no more of them than a row has."""
    whole = round_up(width, CHUNK)
    if group is None or (is_integer(group) and group in (-1, width)):
        return whole
    if not is_integer(group) or group <= 0 or group % CHUNK:
        raise ArgumentError(f"expected a multiple of {CHUNK}, or -1 for a whole row; got {shown(group)}")
    return min(int(group), whole)


class Settings:
    """A JSON object, which a message calls `name`."""

    def __init__(self, name: str, values: Any) -> None:
        if not isinstance(values, Mapping):
            raise ArgumentError(f"{name}: expected a mapping, as JSON's objects give; got {type(values).__name__}")
        self.name, self.values = name, values

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        if value is None:
            return default
        return value.lower() if isinstance(value, str) else list(value) if isinstance(value, tuple) else value

    def refuse(self, key: str, expected: str) -> NoReturn:
        value = self.values.get(key)
        got = "none" if value is None else repr(value)[:100] if isinstance(value, str | list) else shown(value)
        raise ArgumentError(f"{self.name}[{key!r}]: expected {expected}; got {got}")

    def choice(self, key: str, *choices: Any, default: Any = None) -> Any:
        value = self.get(key, default)
        value = int(value) if is_integer(value) else value
        if not any(type(value) is type(each) and value == each for each in choices):
            self.refuse(key, " or ".join(map(repr, choices)))
        return value

    def length(self, key: str) -> int:
        if not (is_integer(value := self.get(key)) and 0 < value <= MAX_LENGTH):
            self.refuse(key, f"an integer from 1 to {MAX_LENGTH}")
        return int(value)

    def group(self, key: str, width: int) -> int:
        with naming(f"{self.name}[{key!r}]"):
            return group_length(self.get(key), width)

    def part(self, key: Any) -> "Settings":
        return Settings(f"{self.name}[{key!r}]", self.values.get(key))


class Tensors:
    """One layer's arrays. It remembers where those lie that were asked for."""

    def __init__(self, arrays: Any) -> None:
        if not isinstance(arrays, Mapping):
            raise ArgumentError(f"tensors: expected a mapping from names to arrays; got {type(arrays).__name__}")
        self._arrays = arrays
        self.devices: list[Any] = []

    def has(self, name: str) -> bool:
        return self._arrays.get(name) is not None

    def shape(self, name: str, dtypes: tuple[str, ...], *forms: str) -> tuple[int, ...]:
        """`forms` names the axes for each rank that it may have, as in "(N, K/8)"."""
        if not self.has(name):
            present = ", ".join(str(key)[:60] for key in list(self._arrays)[:8]) or "none"
            raise ArgumentError(f"{name}: expected a tensor of that name, without the layer's prefix; got {present}")
        with naming(name):
            operand = read_array(self._arrays[name])
        layout = operand.layout
        if layout.packing or layout.dtype not in dtypes:
            got = "a QuantizedWeight" if layout.packing else layout.dtype
            raise ArgumentError(f"{name}: expected dtype {' or '.join(dtypes)}; got {got}")
        if forms and layout.rank not in [form.count(",") + 1 for form in forms]:
            raise ArgumentError(f"{name}: expected shape {' or '.join(forms)}; got {layout.shape}")
        self.devices += [operand.device] if operand.device else []
        return layout.shape

    def array(self, name: str, dtypes: tuple[str, ...], shape: tuple[int, ...], why: str = "") -> Any:
        """Axes of length 1 may be added or left off."""
        got = self.shape(name, dtypes)
        if [length for length in got if length != 1] != [length for length in shape if length != 1]:
            raise ArgumentError(f"{name}: expected shape {shape}{why and ', ' + why}; got {got}")
        return self._arrays[name]

    def values(self, name: str, dtypes: tuple[str, ...], shape: tuple[int, ...], why: str = "") -> np.ndarray:
        return on_host(self.array(name, dtypes, shape, why)).reshape(shape)

    def settings(self, name: str) -> Settings:
        """From the bytes of a JSON object."""
        (length,) = self.shape(name, ("u8",), "(length)")
        if not 0 < length <= _MAX_JSON_BYTES:
            raise ArgumentError(f"{name}: expected 1 to {_MAX_JSON_BYTES} bytes of JSON; got {length}")
        try:
            values = json.loads(on_host(self._arrays[name]).tobytes())
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"{name}: expected the bytes of a JSON object; got others: {error}") from None
        return Settings(name, values)
