"""The rates by which planners estimate time. They are an H100's; on other GPUs only their proportions matter."""

from ...devices.traits import Traits

# For each SM, in a nanosecond.
MEMORY_BYTES = 22
CACHE_BYTES = 90  # from L2, while every SM reads
STORED_BYTES = 65
CYCLES = 1.755

PRODUCTS_PER_CYCLE = 2048  # of 16-bit values, by wgmma on one SM
LAUNCH_NANOSECONDS = 1800

_LOADED_ALONE, _LOADED_TOGETHER = 290, 170  # bytes in a nanosecond: an SM's own limit, and its share of the L2's
_IDLE_GAIN = 0.1  # of the idle SMs' time, which the others win back by a higher clock


def streaming_nanoseconds(nbytes: float, traits: Traits) -> float:
    return nbytes / (MEMORY_BYTES * traits.sm_count)


def cached_nanoseconds(nbytes: float, traits: Traits) -> float:
    return nbytes / (CACHE_BYTES * traits.sm_count)


def loading_nanoseconds(nbytes: float, busy: float) -> float:
    """For one SM's TMA, while the share `busy` of the SMs load as it does."""
    return nbytes * (1 / _LOADED_ALONE + busy / _LOADED_TOGETHER)


def is_uneven(filled: float) -> bool:
    """Of a grid that takes this share of the SMs. Behind another it gets those first free, and streams slower."""
    return 0.5 < filled < 0.8


def in_waves(nanoseconds: float, waves: int, busy: float) -> float:
    return waves * nanoseconds * (1 - _IDLE_GAIN * (1 - busy))


def overlapped(*nanoseconds: float) -> float:
    """Of limits that overlap, but not perfectly."""
    return float(sum(each**4 for each in nanoseconds) ** 0.25)
