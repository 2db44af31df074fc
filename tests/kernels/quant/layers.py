"""Random layers in each stored format, and a check of their products."""

from dataclasses import replace

import numpy as np

import singe_ptx as sp
from tests.harness import assert_close, laid_out, poisoned, random, run
from tests.reference import quant

FORMATS = ("fp16", "int8", "nf4")


def stored(format, weights, levels=sp.NF4_LEVELS):
    """The arguments that hold `weights` in a format, and the values that they stand for."""
    if format == "int8":
        codes, minmax = np.rint(quant.unrounded_int8_codes(weights)).astype(np.uint8), quant.minmax_of(weights)
        return [codes, minmax], quant.decode_int8(codes, minmax)
    if format == "nf4":
        codes, absmax = quant.pack_nibbles(quant.nf4_distances(weights, levels).argmin(-1)), quant.absmax_of(weights)
        return [codes, levels, absmax], quant.decode_nf4(codes, levels, absmax)
    return [weights], weights.astype(np.float64)


def varied(shape, dtype, scale=1.0):
    """Random weights whose size changes every 64, so that a neighbouring block's statistics would not do."""
    count = int(np.prod(shape))
    sizes = np.repeat(np.random.default_rng(3).uniform(0.5, 1.5, count // 64 + 1), 64)[:count].reshape(shape)
    return (random(shape, np.float64, 1, scale) * sizes).astype(dtype)


def with_sms(device, count):
    return device.with_traits(replace(device.traits, sm_count=count))


def check_arrays(device, name, weights, source, result_type, act="none", bias=None, pad=0, offset=0):
    (matrix, *others), exact_weights = stored(name.split("_")[-1], weights)
    exact = quant.linear(exact_weights, source, act, bias)
    output = laid_out(poisoned(exact.shape, result_type), pad, offset)
    arrays = [laid_out(matrix, pad, offset), *(laid_out(each, 0, offset) for each in others)]
    optional = {} if bias is None else {"bias": laid_out(bias, 0, offset)}
    plan = run(device, name, *arrays, laid_out(source, pad, offset), output, act, **optional)
    assert_close(output, exact, quant.tolerance(name, matrix, source, output))
    return plan


def check(device, name, tokens, rows, reduction, types=(np.float16,) * 3, batches=(1, 1), bias_type=None, **options):
    """`types` are those of the weights, the input and the output; `batches` of the weights and the input."""
    weights = varied((batches[0], rows, reduction), types[0], max(reduction, 1) ** -0.5)
    source = random((batches[1], tokens, reduction), types[1], 2)
    bias = random(rows, bias_type, 4) if bias_type else None
    return check_arrays(device, name, weights, source, types[2], bias=bias, **options)
