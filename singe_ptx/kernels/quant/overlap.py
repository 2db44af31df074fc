"""When a product that streams its weights lets the next kernel start."""

from ...devices.traits import Traits
from ..tiles.machine import MEMORY_BYTES

_LAST_NANOSECONDS = 3000  # of memory's time, which a launch and its first loads take
AT_ONCE = 2**30


def last_length(blocks: int, column_bytes: float, traits: Traits) -> int:
    """How much of the reduction is left by then. A block reads `column_bytes` for each column of it.

    The next kernel's first loads should fall into the gap between the two. Any earlier, they only delay this one's.
    """
    if blocks > traits.sm_count:  # it has to wait for room anyway
        return AT_ONCE
    return min(AT_ONCE, int(_LAST_NANOSECONDS * MEMORY_BYTES * traits.sm_count / (blocks * column_bytes)))
