"""The ways in which weights are stored. ptx/lib/formats/ decodes them."""

import numpy as np

from ..arithmetic import cdiv

NF4_LEVELS = np.array(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ],
    np.float32,
)

BITS = {"f32": 32, "f16": 16, "bf16": 16, "int8": 8, "nf4": 4}
BLOCK = {"int8": 128, "nf4": 64}  # weights that share their statistics
STATISTICS = {"int8": "minmax", "nf4": "absmax"}


def statistics_length(format: str, weights: int) -> int:
    return cdiv(weights, BLOCK[format]) * (2 if format == "int8" else 1)


def weights_per_element(format: str) -> int:
    return 2 if format == "nf4" else 1
