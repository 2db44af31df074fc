"""`warm_up`: compiling ahead all that a layer needs, whatever its count of tokens."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..arguments.layout import Layout
from ..arguments.scalars import shown
from ..devices.protocol import Device
from ..errors import ArgumentError
from ..kernels.plan import Variant
from .bound import BoundCall, recording
from .front import Front

MAX_TOKENS = 2**20
_EVERY_COUNT = 256  # past this, planners choose by ranges of tokens, and the two ends of each are enough
_RANGE = 16


def warm_up(layer: Callable[[int], object], tokens: range) -> None:
    """Compiles, in parallel, every kernel variant that `layer(count)` needs for a count in `tokens`.

    `layer` really runs, for two small counts. The sizes of its other calls follow from how those two differ.
    """
    if not callable(layer):
        raise ArgumentError(f"warm_up: layer: expected a function of the count of tokens; got {shown(layer)}")
    if not isinstance(tokens, range) or tokens.step < 0 or (tokens and not 0 <= tokens[0] <= tokens[-1] <= MAX_TOKENS):
        raise ArgumentError(f"warm_up: tokens: expected a rising range from 0 to {MAX_TOKENS}; got {shown(tokens)}")
    # An axis of length 1 has no stride to go by.
    trials = [count for count in tokens[:4] if count > 1][:2]
    if len(trials) < 2:
        for count in tokens:
            layer(count)
        return
    first, second = (_calls_of(layer, count) for count in trials)
    if [_kind(*each) for each in first] != [_kind(*each) for each in second]:
        raise ArgumentError(f"warm_up: layer: expected the same calls for each count; got others for {trials}")
    wanted = {
        (call.program.device, variant)
        for (front, call), (_, following) in zip(first, second, strict=True)
        for count in _telling_counts(tokens)
        for variant in _variants(front, call, following, (count - trials[0]) // tokens.step)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda each: _compile(*each), wanted))


def _calls_of(layer: Callable[[int], object], count: int) -> list[tuple[Front, BoundCall]]:
    calls: list[tuple[Front, BoundCall]] = []
    token = recording.set(calls)
    try:
        layer(count)
    finally:
        recording.reset(token)
    return calls


def _kind(front: Front, call: BoundCall) -> object:
    ranks = {name: operand.layout.rank for name, operand in call.arguments.operands.items()}
    return front.name, ranks, list(call.arguments.settings)


def _telling_counts(tokens: range) -> Iterator[int]:
    for count in tokens:
        if count <= _EVERY_COUNT or count in (tokens[0], tokens[-1]) or count % _RANGE <= tokens.step:
            yield count


def _variants(front: Front, call: BoundCall, following: BoundCall, steps: int) -> list[Variant]:
    """Of the call that lies so many times further on than `following` does."""

    def extended(value: Any, other: Any) -> Any:
        if isinstance(value, Layout):
            return value._replace(
                shape=extended(value.shape, other.shape), strides=extended(value.strides, other.strides)
            )
        if type(value) is tuple:
            return tuple(map(extended, value, other))
        return value + steps * (other - value) if type(value) is int else value

    ours, theirs = call.arguments, following.arguments
    layouts = {name: extended(each.layout, theirs.operands[name].layout) for name, each in ours.operands.items()}
    settings = {name: extended(value, theirs.settings[name]) for name, value in ours.settings.items()}
    with suppress(ArgumentError):  # the real call would be refused too, or its sizes do not grow evenly
        return front.variants(call.program.device, layouts, replace(ours, settings=settings))
    return []


def _compile(device: Device, variant: Variant) -> None:
    device.compile(variant.code().source)
