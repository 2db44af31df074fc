"""Loads each source once, however many threads ask for it."""

import threading
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ..source.text import Source

Module = TypeVar("Module")


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    modules: int


class ModuleCache(Generic[Module]):
    """Modules are never unloaded: a captured graph may refer to one for as long as the process lives."""

    def __init__(self, load: Callable[[Source], Module]) -> None:
        self._load = load
        self._modules: dict[Source, Module] = {}
        self._loading: dict[Source, threading.Lock] = {}
        self._lock = threading.Lock()
        self._hits = self._misses = 0

    def get(self, source: Source) -> Module:
        with self._lock:
            if (module := self._modules.get(source)) is not None:
                self._hits += 1
                return module
            # A lock per source, so that a slow load holds up only those who need the same one.
            loading = self._loading.setdefault(source, threading.Lock())
        with loading:
            hit = source in self._modules
            with self._lock:
                self._hits += hit
                self._misses += not hit
            if not hit:
                self._modules[source] = self._load(source)
            return self._modules[source]

    def info(self) -> CacheInfo:
        return CacheInfo(self._hits, self._misses, len(self._modules))
