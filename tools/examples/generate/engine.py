"""Generating for several prompts at once, on a paged cache. A decoding step is one graph replay."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import singe_ptx as sp

from .model import Batch, Cache, Model

PAGE_SIZE = 16
CHUNK = 2048  # tokens of prompts that go through the model together
STEPS_AHEAD = 8  # replays between two looks at the text, each of which lets the GPU idle

_UNIFORM, _SAMPLE = sp.Launcher("random_uniform"), sp.Launcher("sample")
_ADVANCE = sp.Launcher.from_ptx(Path(__file__).with_name("advance.ptx"))


def _indices(values: Any) -> sp.DeviceArray:
    return sp.to_device(np.asarray(values, np.int32))


class Engine:
    """Making one reads the prompts, up to the last token of each: that is the input of the first step."""

    def __init__(
        self, model: Model, prompts: Sequence[Sequence[int]], max_tokens: int, seed: int = 0, **sampling: float
    ) -> None:
        config, count = model.config, len(prompts)
        self._model, self._prompts, self._max_tokens = model, prompts, max_tokens
        self.steps = 0
        # A server would hand out pages as sequences grow. Here each has its own from the start.
        pages_each = -(-(max(map(len, prompts)) + max_tokens) // PAGE_SIZE)
        self._table = np.arange(count * pages_each).reshape(count, -1)
        shape = len(model.layers), 2, self._table.size, PAGE_SIZE, config.key_heads, config.head_size
        cos_sin = sp.to_device(config.cos_sin(pages_each * PAGE_SIZE))
        cache = self._cache = Cache(sp.empty(shape, model.embedding.dtype), _indices(self._table), cos_sin)

        waiting = [(i, position) for i, prompt in enumerate(prompts) for position in range(len(prompt) - 1)]
        for start in range(0, len(waiting), CHUNK):
            for launch in model.launches(self._batch(waiting[start : start + CHUNK]), cache):
                launch.run()

        batch = self.batch = self._batch([(i, len(prompt) - 1) for i, prompt in enumerate(prompts)])
        self.logits, uniform = sp.empty((count, config.vocabulary), "float32"), sp.empty(count, "float32")
        self._texts = sp.zeros((count, pages_each * PAGE_SIZE), "int32")
        random_state = sp.to_device(np.array([seed, 0], np.uint64).view(np.uint32))
        moved = batch.tokens, batch.positions, batch.slots, batch.lengths, self._texts
        self.step = sp.Graph(
            [
                _UNIFORM.bind(random_state, uniform),
                model.launches(batch, cache, self.logits),
                _SAMPLE.bind(self.logits, uniform, batch.tokens, **sampling),
                _ADVANCE.bind(*moved, cache.table, pages_each, PAGE_SIZE, grid=count),
            ]
        )

    def _batch(self, places: list[tuple[int, int]]) -> Batch:
        """Of the prompts' tokens at these (sequence, position)s, which are in order."""
        sequences, positions = np.array(places).T
        slots = self._table[sequences, positions // PAGE_SIZE] * PAGE_SIZE + positions % PAGE_SIZE
        starts = np.searchsorted(sequences, np.arange(len(self._prompts) + 1))
        lengths = np.zeros(len(self._prompts), int)
        np.maximum.at(lengths, sequences, positions + 1)
        tokens = [self._prompts[sequence][position] for sequence, position in places]
        return Batch(*map(_indices, (tokens, positions, slots, starts, lengths)))

    def generate(self, end_tokens: Collection[int] = ()) -> Iterator[tuple[int, int]]:
        """Each new (sequence, token). A sequence that has ended stays in the batch, and is no longer reported."""
        running = set(range(len(self._prompts)))
        while running and self.steps < self._max_tokens:
            first = self.steps
            self.steps = min(first + STEPS_AHEAD, self._max_tokens)
            for _ in range(first, self.steps):
                self.step.run()
            texts = self._texts.numpy()
            for step in range(first, self.steps):
                for sequence in sorted(running):
                    token = int(texts[sequence, len(self._prompts[sequence]) + step])
                    if token in end_tokens:
                        running.remove(sequence)
                    else:
                        yield sequence, token

    def bytes_read(self) -> int:
        """By the steps so far: the weights, and the keys and values that attention sees."""
        lengths = np.add.outer([len(prompt) for prompt in self._prompts], np.arange(self.steps))
        seen = sum(int(lengths.clip(0, window or None).sum()) for window in self._model.config.windows)
        return self.steps * self._model.nbytes + seen * 2 * self._cache.pages[0, 0, 0, 0].nbytes
