"""The package's own files are templates, so they are linted as the variants that the planners can choose."""

from functools import cache

from ..devices.traits import TIERS
from ..kernels.variants import all_steps, covering
from ..source.text import Source


@cache
def _by_file() -> dict[str, list[Source]]:
    sources: dict[str, list[Source]] = {}
    for step in covering(step for tier in TIERS for step in all_steps(tier)):
        sources.setdefault(step.variant.file, []).append(step.variant.code().source)
    return sources


def sources_using(file: str) -> list[Source]:
    """The variants of a kernel's file; for a file of macros, one variant of each kernel that uses them."""
    if file in _by_file():
        return _by_file()[file]
    users = (
        next((source for source in sources if any(origin == f"ptx/{file}" for origin, _ in source.origins)), None)
        for sources in _by_file().values()
    )
    return [source for source in users if source]
