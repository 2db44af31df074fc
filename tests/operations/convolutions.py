"""A small call of `ops.conv2d`."""

import numpy as np

from tests.harness import random
from tests.reference import conv

IMAGES, FILTERS = random((2, 4, 5, 6), np.float16, 1).transpose(0, 3, 1, 2), random((4, 3, 3, 2), np.float16, 2)
BIAS, RESIDUAL = random(4, np.float16, 3), random((2, 4, 4, 2), np.float16, 4)

CALLS = {"conv2d": ((IMAGES, FILTERS, BIAS, "silu", RESIDUAL, (1, 2), (1, 0), 1, 2), conv.layer)}
