"""What calls of the RWKV kernels ask for, and the checks on their arrays."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ...arguments.layout import ALIGNMENT
from ...dtypes import ITEMSIZE
from ..call import Call
from ..plan import Pointer

MAX_HEAD_SIZE = 128
MAX_NORMALIZED_CHANNELS = 8192  # a block keeps a row in its registers
MAX_COUNT = 2**31 - 2**12  # of tokens, slots, channels or blocks: counters are 32 bits wide, and run a little over

Length = int | tuple[int, ...] | str  # that length, any of those lengths, or a letter for any length


class Rows(NamedTuple):
    """An array whose last axis is contiguous. `strides` has bytes for each other axis, and 0 where its length is 1."""

    pointer: Pointer
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int

    @property
    def is_aligned(self) -> bool:
        return not any(nbytes % ALIGNMENT for nbytes in (self.misalignment, *self.strides))

    def by_head(self, heads: int, size: int) -> "Rows":
        """With its last axis cut into heads."""
        strides = (*self.strides, size * ITEMSIZE[self.dtype])
        return self._replace(shape=(*self.shape[:-1], heads, size), strides=strides)

    def plane(self, index: int) -> "Rows":
        offset = index * self.strides[0]
        misalignment = (self.misalignment + offset) % ALIGNMENT
        return Rows(self.pointer.advanced(offset), self.dtype, self.shape[1:], self.strides[1:], misalignment)


class Cursors(NamedTuple):
    is_packed: bool
    stride: int  # in bytes
    tokens: int
    slots: int


@dataclass(frozen=True)
class Mix:
    """`arrays` go by the kernels' names for them, and `result` is the one that is written token by token."""

    arrays: dict[str, Rows]
    result: Rows
    cursors: Cursors | None = None
    reversed: bool = False


def describe_token_shift(call: Call) -> Mix:
    output = _rows(call, "output", "I", "A", "C")
    planes, tokens, channels = output.shape
    state = _rows(call, "state", "B", "R", channels)
    if not state.shape[1]:
        call.refuse("state", "at least one row in each slot", f"shape {state.shape}")
    arrays = {
        "time_mix": _rows(call, "time_mix", (planes, 1), (tokens, 1), channels),
        "state": state._replace(strides=state.strides[:1]),
        "input": _rows(call, "input", (planes, 1), tokens, channels),
        "output": output,
    }
    if _has_all(call, "norm_weight", "norm_bias", needed_by="saved"):
        if channels > MAX_NORMALIZED_CHANNELS:
            call.refuse("input", f"at most {MAX_NORMALIZED_CHANNELS} channels, since there is a norm", channels)
        weight, source = _rows(call, "norm_weight", channels), _rows(call, "input", 1, tokens, channels)
        arrays |= {"input": source.plane(0), "norm_weight": weight, "norm_bias": _like(call, "norm_bias", weight)}
    if call.given("saved"):
        if not planes:
            call.refuse("output", "at least one plane, since there is an array `saved`", f"shape {output.shape}")
        saved = _rows(call, "saved", state.shape[0], 1, channels)
        arrays["saved"] = saved._replace(strides=saved.strides[:1])
    return Mix(arrays, output, _cursors(call, tokens, state), call.given("reversed"))


def describe_channel_mix(call: Call) -> Mix:
    x = _rows(call, "x", "A", "C")
    state = _rows(call, "state", "B", 1, x.shape[1])
    arrays = {"state": state._replace(strides=state.strides[:1]), "x": x}
    arrays |= {name: _like(call, name, x) for name in "rv" if call.given(name)}
    return Mix(arrays, x, _cursors(call, x.shape[0], state))


def describe_control_k(call: Call) -> Mix:
    mixes_v = _has_all(call, "v", "first_v", "v_share")
    if not _has_all(call, "kappa", "kappa_weight", needed_by="v"):
        k = _rows(call, "k", "B", "T", "C")
        return Mix({"p": _rows(call, "p", k.shape[2]), "a": _rows(call, "a", *k.shape), "k": k}, k)
    weight = _heads(call, "kappa_weight", "H", "S")
    k, p = _rows(call, "k", "T", prod(weight.shape)), _rows(call, "p", prod(weight.shape))
    _require_dtype(call, "kappa_weight", p)
    names = ("a", "kappa", "v", "first_v", "v_share") if mixes_v else ("a", "kappa")
    flat = {"p": p, "k": k} | {name: _like(call, name, k) for name in names}
    arrays = {name: rows.by_head(*weight.shape) for name, rows in flat.items()}
    return Mix(arrays | {"kappa_weight": weight}, arrays["k"])


def describe_time_first(call: Call) -> Mix:
    x = _heads(call)
    n = _like(call, "n", x, 4)
    arrays = {"u": _rows(call, "u", *x.shape[1:]), "r": _like(call, "r", x), "k": n.plane(0), "v": n.plane(1), "x": x}
    if _has_all(call, "norm_weight", "norm_bias"):
        arrays |= {name: _like(call, name, arrays["u"]) for name in ("norm_weight", "norm_bias")}
    if call.given("gate"):
        arrays["gate"] = _like(call, "gate", x)
    return Mix(arrays, x)


def describe_time_mix_v4(call: Call) -> Mix:
    x = _rows(call, "x", "A", "C")
    tokens, channels = x.shape
    arrays = {name: _rows(call, name, channels) for name in ("time_decay", "time_first")}
    arrays |= {name: _like(call, name, x) for name in "kvrx"} | {"state": _rows(call, "state", "B", 4, channels)}
    return Mix(arrays, x, _cursors(call, tokens, arrays["state"]))


def describe_time_mix_v5(call: Call) -> Mix:
    x = _heads(call)
    decay = _rows(call, "time_decay", *x.shape[1:])
    return _with_bonus(call, x, decay._replace(shape=x.shape, strides=(0, *decay.strides)))


def describe_time_mix_v6(call: Call) -> Mix:
    x = _heads(call)
    return _with_bonus(call, x, _rows(call, "time_decay", *x.shape))


def describe_time_mix_v7(call: Call) -> Mix:
    x = _heads(call)
    n = _like(call, "n", x, 4)
    arrays = {name: n.plane(index) for index, name in enumerate(("k", "v", "a", "kappa"))}
    return _with_matrix_state(call, x, arrays | {"r": _like(call, "r", x), "d": _like(call, "w", x)})


def _with_bonus(call: Call, x: Rows, decay: Rows) -> Mix:
    arrays = {name: _like(call, name, x) for name in "kvr"}
    return _with_matrix_state(call, x, arrays | {"d": decay, "u": _rows(call, "time_first", *x.shape[1:])})


def _with_matrix_state(call: Call, x: Rows, arrays: dict[str, Rows]) -> Mix:
    tokens, heads, size = x.shape
    state = _rows(call, "state", "B", size + 1, heads * size).by_head(heads, size)
    return Mix(arrays | {"state": state, "x": x}, x, _cursors(call, tokens, state))


def _heads(call: Call, name: str = "x", *axes: str) -> Rows:
    rows = _rows(call, name, *(axes or "AHS"))
    if rows.shape[-1] > MAX_HEAD_SIZE:
        call.refuse(name, f"a head size of at most {MAX_HEAD_SIZE}", f"shape {rows.shape}")
    return rows


def _has_all(call: Call, *names: str, needed_by: str = "") -> bool:
    """Of optional arrays that come together."""
    given = [name for name in (*names, needed_by) if call.given(name)]
    for name in names if given else ():
        if name not in given:
            call.refuse(name, f"an array, since there is one for {given[0]}", None)
    return bool(given)


def _require_dtype(call: Call, name: str, other: Rows) -> None:
    if call.array(name).dtype != other.dtype:
        call.refuse(name, f"dtype {other.dtype}, as {other.pointer.name} has", call.array(name).dtype)


def _like(call: Call, name: str, x: Rows, *planes: int) -> Rows:
    _require_dtype(call, name, x)
    return _rows(call, name, *planes, *x.shape)


def _rows(call: Call, name: str, *expected: Length) -> Rows:
    """Checks an array's shape, where leading axes of length 1 may be left off."""
    layout = call.array(name).with_rank(len(expected))
    shape, strides = layout.shape, layout.strides
    if len(shape) > len(expected) or not all(map(_is_allowed, shape, expected)):
        lengths = (" or ".join(map(str, dict.fromkeys(each))) if isinstance(each, tuple) else each for each in expected)
        call.refuse(name, f"shape ({', '.join(map(str, lengths))})", call.array(name).shape)
    call.require_compact_rows(name)
    if max(*shape, prod(shape) // 32) > MAX_COUNT or prod(shape[:-1]) > MAX_COUNT:
        call.refuse(name, f"at most {MAX_COUNT} rows and columns, and 32 times as many elements", f"shape {shape}")
    steps = (stride * layout.itemsize * (length > 1) for length, stride in zip(shape[:-1], strides, strict=False))
    return Rows(Pointer(name), layout.dtype, shape, tuple(steps), layout.misalignment)


def _is_allowed(length: int, expected: Length) -> bool:
    return isinstance(expected, str) or length in (expected if isinstance(expected, tuple) else (expected,))


def _cursors(call: Call, tokens: int, state: Rows) -> Cursors:
    layout = call.array("cursors")
    is_packed = layout.shape == (tokens,) or (tokens == 1 and not layout.shape)
    is_wide = layout.shape == (tokens, 3) or (tokens == 1 and layout[:2] == ("i32", (3,)))
    if not (is_packed or is_wide):
        call.refuse("cursors", f"an entry for each token: shape ({tokens},) or ({tokens}, 3)", layout.shape)
    call.require_compact_rows("cursors")
    return Cursors(is_packed, 4 * layout.strides[0] if tokens > 1 else 0, tokens, state.shape[0])
