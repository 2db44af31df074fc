"""The rates by which planners estimate time. They are an H100's; on other GPUs only their proportions matter."""

from ...devices.traits import Traits

# For each SM, in a nanosecond.
MEMORY_BYTES = 22
CACHE_BYTES = 90  # from L2, while every SM reads
STORED_BYTES = 65
CYCLES = 1.755

PRODUCTS_PER_CYCLE = 2048  # of 16-bit values, by wgmma on one SM
LAUNCH_NANOSECONDS = 1800


def streaming_nanoseconds(nbytes: float, traits: Traits) -> float:
    return nbytes / (MEMORY_BYTES * traits.sm_count)


def cached_nanoseconds(nbytes: float, traits: Traits) -> float:
    return nbytes / (CACHE_BYTES * traits.sm_count)
