"""How far a product's stream of weights reaches into its neighbours' time, so that memory never idles between them."""

from ...devices.traits import Traits
from ..plan import Argument
from ..tiles.machine import MEMORY_BYTES

_AHEAD_NANOSECONDS = 4000  # of memory's time are requested before the previous kernel has ended
_LAST_NANOSECONDS = 3000  # are left when the next may start


def overlap_arguments(column_bytes: float, traits: Traits) -> dict[str, Argument]:
    """For blocks that between them read `column_bytes` for each column of the reduction."""
    columns_per_nanosecond = MEMORY_BYTES * traits.sm_count / column_bytes
    return {
        "ahead": int(_AHEAD_NANOSECONDS * columns_per_nanosecond),
        "last_length": int(_LAST_NANOSECONDS * columns_per_nanosecond),
    }
