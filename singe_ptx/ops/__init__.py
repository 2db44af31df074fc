"""Everyday operations. Each picks its kernel by dtype, and returns a new array of the kind of its first argument."""

# ruff: noqa: F403
from .attention import *
from .calling import OPERATIONS
from .convolutions import *
from .decoder import *
from .experts import *
from .fp8 import *
from .layers import *
from .pointwise import *
from .products import *
from .rows import *

__all__ = sorted(OPERATIONS)
