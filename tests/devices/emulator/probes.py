"""A kernel that runs many snippets on edge cases and random values, and keeps each one's result.

A snippet reads %i16a, %f32b, %bf16x2c and so on, the small counts %n and %m, and the predicate %q. It leaves its result
in one of %o16, %o32, %o64 and %op. The first 32 KiB of `tile` hold small whole numbers, of the type that is asked for.
[%out + RESULT] is where its result will go.
"""

import re

import ml_dtypes
import numpy as np

import singe_ptx as sp
from singe_ptx.devices.protocol import TensorShape
from tests.snippets import HEADER

BLOCK, COUNT, TILE_BYTES = 128, 2048, 32768
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
WHOLE = FLOATS | {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "s8": np.int8, "tf32": np.float32}


def _random_bits(seed, count=COUNT):
    return np.random.PCG64(seed).random_raw(count)  # a stream that NumPy promises never to change


def _edges_first(values, edges, operand):
    """The first 1024 entries pair every edge case of operand a with every one of b."""
    index = np.arange(1024)
    values[:1024] = edges[(index, index // 32, index * 7 + index // 32)[operand] % 32]
    return values


def _integers(bits, operand):
    top = 2 ** (bits - 1)
    edges = [
        *range(10),
        *range(-6, 0),
        31,
        32,
        33,
        127,
        128,
        255,
        256,
        top,
        top - 1,
        top + 1,
        top // 2,
        0x55 * (2 * top // 255),
    ]
    edges += [2 ** (bits // 2), 2 ** (bits // 2) - 1, -top // 2, top // 64 + 1]
    values = _random_bits(bits + operand) >> (_random_bits(operand) % 3 * 12 + 64 - bits).clip(0, 60)
    return _edges_first(values, np.array([edge % 2**bits for edge in edges], np.uint64), operand)


def _floats(name, operand):
    dtype, info = np.dtype(FLOATS[name]), ml_dtypes.finfo(FLOATS[name])
    tiny, normal, eps = float(info.smallest_subnormal), float(info.smallest_normal), float(info.eps)
    sizes = [
        0,
        tiny,
        normal - tiny,
        normal,
        eps / 2,
        0.5,
        1 - eps / 2,
        1,
        1 + eps,
        1.5,
        2.5,
        255.5,
        465,
        float(info.max),
        np.inf,
    ]
    edges = np.array([*sizes, *(-np.array(sizes)), np.nan, 3], np.float64).astype(dtype)
    bits = _random_bits(100 + info.bits + operand)
    values = bits.astype(f"u{dtype.itemsize}").view(dtype).copy()
    values[1280:] = np.ldexp(bits.view(np.int64) / 2.0**63, (bits % 12).astype(int) - 4)[1280:].astype(dtype)
    return _edges_first(values, edges, operand).view(f"u{dtype.itemsize}").astype(np.uint64)


def inputs():
    """Each register's width and values."""
    columns = {"n": (32, _random_bits(1) % 70), "m": (32, _random_bits(2) % 70)}
    for operand, letter in enumerate("abc"):
        columns |= {f"i{bits}{letter}": (bits, _integers(bits, operand)) for bits in (16, 32, 64)}
        columns |= {
            f"{name}{letter}": (8 * np.dtype(dtype).itemsize, _floats(name, operand)) for name, dtype in FLOATS.items()
        }
        for name in ("f16", "bf16"):
            low = columns[f"{name}{letter}"][1]
            columns[f"{name}x2{letter}"] = 32, low | low[::-1] << 16
    return columns


def _keep(snippet, row):
    kind = re.findall(r"%o(16|32|64|p)\b", snippet)[-1]
    widen = {"p": "selp.u64 %o64, 1, 0, %op;", "64": ""}.get(kind, f"cvt.u64.u{kind} %o64, %o{kind};")
    snippet = snippet.replace("RESULT", str(8 * COUNT * row))
    return f"{{ {snippet} }}\n{widen} st.global.u64 [%out + {8 * COUNT * row}], %o64;"


def run(device, snippets, tile_type="f16"):
    """One row of 64-bit results for each snippet."""
    columns = inputs()
    loads = (
        f".reg .b{bits} %{name}; ld.global.b{bits} %{name}, [%in + {8 * COUNT * i}];"
        for i, (name, (bits, _)) in enumerate(columns.items())
    )
    copies = (
        f"ld.global.u64 %o64, [%whole + {offset}]; st.shared.u64 [%o32 + {offset}], %o64;"
        for offset in range(0, TILE_BYTES, 8 * BLOCK)
    )
    maps = [f".param .align 64 .b8 map{swizzle}[128]" for swizzle in (0, 32, 64, 128)]
    lines = [
        HEADER.format(target="sm_90a"),
        f".entry probe(.param .u64 out, .param .u64 in, .param .u64 whole, {', '.join(maps)}) .maxntid {BLOCK} {{",
        f".shared .align 1024 .b8 tile[{TILE_BYTES}]; .shared .align 1024 .b8 spare[8192];",
        ".reg .b16 %o16; .reg .b32 %o32, %thread, %lane, %tile, %spare, %t<64>; .reg .b64 %o64, %out, %in, %whole, %w<8>;",
        ".reg .pred %op, %q, %first; mov.u32 %thread, %tid.x; and.b32 %lane, %thread, 31; setp.eq.u32 %first, %thread, 0;",
        f"mov.u32 %tile, tile; mov.u32 %spare, spare; mov.u32 %o32, %ctaid.x; mad.lo.u32 %o32, %o32, {BLOCK}, %thread;",
        "ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; mad.wide.u32 %out, %o32, 8, %out; mad.wide.u32 %in, %o32, 8, %in;",
        "ld.param.u64 %whole, [whole]; mad.wide.u32 %whole, %thread, 8, %whole; mad.lo.u32 %o32, %thread, 8, %tile;",
        *copies,
        "fence.proxy.async; bar.sync 0;",
        *loads,
        "setp.lt.u32 %q, %m, 35;",
        *(_keep(snippet, row) for row, snippet in enumerate(snippets)),
        "ret; }",
    ]
    dtype = np.dtype(WHOLE[tile_type])
    whole = sp.to_device((_random_bits(3, TILE_BYTES // dtype.itemsize) % 7 - 3.0).astype(dtype), device)
    shapes = (
        TensorShape(2, (100, 40, 3), (208, 208 * 40), (max(s, 16) // 2, 16, 2), s, (1, 2, 1)) for s in (0, 32, 64, 128)
    )
    encoded = [device.map_encoder(shape)(whole.pointer) for shape in shapes]
    out, table = np.zeros((len(snippets), COUNT), np.uint64), np.stack([values for _, values in columns.values()])
    sp.Launcher.from_ptx("\n".join(lines), device=device).run(
        out, table, whole, *encoded, grid=COUNT // BLOCK, block=BLOCK
    )
    return out
