"""A module for each family, with WORKLOADS, the rows of the table, and SWEEP, seeded random shapes of real sizes."""

import importlib
import pkgutil
from collections.abc import Iterator

from ..workload import Workload

FAMILIES = [module.name for module in pkgutil.iter_modules(__path__)]


def by_family(table: str) -> Iterator[tuple[str, Workload]]:
    for family in FAMILIES:
        for workload in getattr(importlib.import_module(f"{__name__}.{family}"), table, ()):
            yield family, workload
