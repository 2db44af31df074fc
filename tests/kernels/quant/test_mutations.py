import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import assert_close, assert_same_bits, assert_within, poisoned, random, with_rank
from tests.kernels.quant.layers import FORMATS, stored, varied
from tests.mutation import check_mutations
from tests.reference import quant

EXAMPLES = 20
WEIGHT_NAMES = {"fp16": ("matrix",), "int8": ("matrix", "minmax"), "nf4": ("matrix", "quant", "absmax")}
DECODERS = {"fp16": np.asarray, "int8": quant.decode_int8, "nf4": quant.decode_nf4}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("kind", "tokens"), [("vec", 2), ("mat", 9)])
def test_products(emulator, format, kind, tokens):
    name = f"matmul_{kind}_{format}"

    def valid_arguments():
        weights = dict(zip(WEIGHT_NAMES[format], stored(format, varied((12, 64), np.float16, 0.1))[0], strict=True))
        layer = {"input": random((tokens, 64), np.float16), "output": poisoned((tokens, 12), np.float16)}
        return weights | layer | {"bias": random(12, np.float16)}

    def check(before, after):
        matrix, *others = (before[key] for key in WEIGHT_NAMES[format])
        weights = DECODERS[format](with_rank(matrix), *(with_rank(each, 1) for each in others))
        exact = quant.linear(weights, with_rank(before["input"]), before.get("act", "none"), before.get("bias"))
        assert_close(with_rank(after["output"]), exact, quant.tolerance(name, matrix, before["input"], after["output"]))

    check_mutations(emulator, name, valid_arguments, check, EXAMPLES)


def test_quantize_mat_int8(emulator):
    def valid_arguments():
        results = {"minmax": poisoned(4, np.float16), "output": poisoned((4, 40), np.uint8)}
        return {"input": varied((4, 40), np.float16)} | results

    def check(before, after):
        assert_same_bits(after["minmax"], quant.minmax_of(before["input"]))
        assert_within(with_rank(after["output"]), with_rank(quant.unrounded_int8_codes(before["input"])), 0.501)

    check_mutations(emulator, "quantize_mat_int8", valid_arguments, check, EXAMPLES)


def test_quantize_mat_nf4(emulator):
    def valid_arguments():
        results = {"absmax": poisoned(3, np.float16), "output": poisoned((4, 20), np.uint8)}
        return {"input": varied((4, 40), np.float16), "quant": sp.NF4_LEVELS.copy()} | results

    def check(before, after):
        assert_same_bits(after["absmax"], quant.absmax_of(before["input"]))
        distances = quant.nf4_distances(with_rank(before["input"]), before["quant"])
        codes = quant.unpack_nibbles(with_rank(after["output"]))
        assert_within(np.take_along_axis(distances, codes[..., None], -1)[..., 0], distances.min(-1), 2e-6)

    check_mutations(emulator, "quantize_mat_nf4", valid_arguments, check, EXAMPLES)


def test_blend_lora(emulator):
    def valid_arguments():
        shapes = {"xa": (12, 8), "xb": (9, 8), "output": (9, 12)}
        arrays = {key: random(shape, np.float16, seed) for seed, (key, shape) in enumerate(shapes.items())}
        return arrays | {"factor": random(4, np.float32)}

    def check(before, after):
        xa, xb, old = (with_rank(before[key]).astype(np.float64) for key in ("xa", "xb", "output"))
        exact = before["factor"][0] * quant.linear(xa, xb) + before["factor"][1] * old
        assert_close(with_rank(after["output"]), exact, quant.tolerance("blend_lora", xa, xb, after["output"]))

    check_mutations(emulator, "blend_lora", valid_arguments, check, EXAMPLES)
