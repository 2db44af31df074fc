"""Snippets for `probes`, by instruction group."""

from itertools import product

MODES = ("rn", "rz", "rm", "rp")
INTEGERS = [f"{kind}{bits}" for kind in "us" for bits in (16, 32, 64)]
HALVES = ("f16", "f16x2", "bf16", "bf16x2")


def bits(type):
    return {"f16x2": 32, "bf16x2": 32, "tf32": 32, "e4m3x2": 16, "e5m2x2": 16}.get(type) or max(
        int(type.lstrip("bfus")), 16
    )


def source(type, letter="a"):
    return f"%{type}{letter}" if type in ("f32", "f64", *HALVES) else f"%i{bits(type)}{letter}"


def plain(opcode, type, count, result=None, tail=""):
    operands = ", ".join(source(type, letter) for letter in "abc"[:count])
    return f"{opcode}.{type} %o{result or bits(type)}, {operands}{tail};"


def listed(name, count, first=0):
    return "{" + ", ".join(f"{name}{first + i}" for i in range(count)) + "}"


def digest(count):
    """Folds %t0, %t1, ... into the result. Tensor cores differ in the sign of a zero sum, so that is dropped."""
    steps = (
        f"setp.eq.u32 %op, %t{i}, 0x80000000; @%op mov.b32 %t{i}, 0; mad.lo.u64 %o64, %o64, 1000003, 0;"
        for i in range(count)
    )
    return "mov.b64 %o64, 0;" + "".join(f"{step} mad.wide.u32 %o64, %t{i}, 1, %o64;" for i, step in enumerate(steps))


def _integer():
    for type in INTEGERS:
        yield from (plain(opcode, type, 2) for opcode in ("add", "sub", "mul.lo", "mul.hi", "min", "max"))
        yield from (plain(opcode, type, 3) for opcode in ("mad.lo", "mad.hi", "sad"))
        width = bits(type)
        for opcode in ("div", "rem"):
            divisor = f".reg .b{width} %b; setp.eq.b{width} %op, %i{width}b, 0; selp.b{width} %b, 7, %i{width}b, %op;"
            yield f"{divisor} {opcode}.{type} %o{width}, %i{width}a, %b;"
        if width < 64:
            yield plain("mul.wide", type, 2, 2 * width)
            yield plain("mad.wide", type, 2, 2 * width, f", %i{2 * width}c")
    yield from (plain(opcode, f"s{width}", 1) for opcode in ("abs", "neg") for width in (16, 32, 64))
    yield from (plain(opcode, "s32", 2) for opcode in ("add.sat", "sub.sat", "max.relu", "mul24.lo", "mul24.hi"))
    yield from (plain("mad24.lo", "u32", 3), plain("mul24.hi", "u32", 2))
    for opcode, a, b in product(("dp4a", "dp2a.lo", "dp2a.hi"), ("u32", "s32"), ("u32", "s32")):
        yield f"{opcode}.{a}.{b} %o32, %i32a, %i32b, %i32c;"
    for opcode, width in product(("add", "sub"), (32, 64)):
        a, b, c, out = f"%i{width}a", f"%i{width}b", f"%i{width}c", f"%o{width}"
        yield f"{opcode}.cc.u{width} {out}, {a}, {b}; {opcode}c.cc.u{width} {out}, {b}, {c}; {opcode}c.u{width} {out}, {out}, {a};"
    yield "sub.cc.u32 %o32, %i32a, %i32b; addc.u32 %o32, %i32c, %o32;"
    yield "mov.b32 %t0, %i32a; add.cc.u32 %t0, %t0, %i32b; addc.cc.u32 %t0, %t0, %i32c; addc.u32 %o32, %t0, 0;"
    yield "add.cc.u32 %o32, %i32a, %i32b; subc.u32 %o32, %i32c, %o32;"
    yield "mad.lo.cc.u32 %o32, %i32a, %i32b, %i32c; madc.hi.u32 %o32, %i32a, %i32b, %o32;"


def _bits():
    for width in (16, 32, 64):
        yield from (plain(opcode, f"b{width}", 2) for opcode in ("and", "or", "xor"))
        yield from (plain(opcode, f"b{width}", 1) for opcode in ("not", "cnot"))
        for (opcode, kind), count in product((("shl", "b"), ("shr", "u"), ("shr", "s")), ("%n", "%i32b")):
            yield plain(opcode, f"{kind}{width}", 1, tail=f", {count}")
    for width in (32, 64):
        yield from (plain(opcode, f"b{width}", 1, 32) for opcode in ("popc", "clz"))
        yield from (plain("brev", f"b{width}", 1), plain("bfi", f"b{width}", 2, tail=", %n, %m"))
        for type in (f"u{width}", f"s{width}"):
            yield from (
                plain("bfind", type, 1, 32),
                plain("bfind.shiftamt", type, 1, 32),
                plain("bfe", type, 1, tail=", %n, %m"),
            )
    yield from (plain("lop3", "b32", 3, tail=f", {table}") for table in (0x1E, 0x96, 0xE8, 0xEA))
    yield from (
        f"prmt.b32{mode} %o32, %i32a, %i32b, %i32c;" for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16")
    )
    for mode in ("wrap", "clamp"):
        yield from (plain(f"shf.{side}.{mode}", "b32", 2, tail=", %n") for side in "lr")
        yield from (plain(f"szext.{mode}", type, 1, tail=", %n") for type in ("u32", "s32"))
        yield f"bmsk.{mode}.b32 %o32, %n, %m;"
    yield "mov.b64 {%t0, %t1}, %i64a; mov.b32 {_, %o16}, %t0; mov.b32 %t0, {%i16b, %o16}; mov.b64 %o64, {%t1, %t0};"


def _floating():
    for (opcode, count), mode in product(
        (("add", 2), ("sub", 2), ("mul", 2), ("div", 2), ("fma", 3), ("sqrt", 1), ("rcp", 1)), MODES
    ):
        yield from (plain(f"{opcode}.{mode}", "f32", count), plain(f"{opcode}.{mode}", "f64", count))
    for opcode, count in (("add.rn", 2), ("sub.rn", 2), ("mul.rn", 2), ("fma.rn", 3)):
        yield from (plain(opcode, type, count) for type in HALVES)
        yield from (
            plain(f"{opcode}.{flag}", type, count) for flag in ("ftz", "sat") for type in ("f32", "f16", "f16x2")
        )
    for type in ("f32", "f64", *HALVES):
        yield from (plain("min", type, 2), plain("max", type, 2), plain("abs", type, 1), plain("neg", type, 1))
    yield from (plain(opcode, type, 2) for opcode in ("min.NaN", "max.NaN") for type in ("f32", *HALVES))
    yield from (plain("fma.rn.relu", type, 3) for type in HALVES)
    yield from (plain("copysign", "f32", 2), plain("copysign", "f64", 2), plain("max.ftz", "f32", 2))


def _compare():
    for test in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield from (plain(f"setp.{test}", type, 2, "p") for type in ("s16", "u32", "s64", "f32", "f64", "f16", "bf16"))
    for test in ("equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan", "eq.ftz"):
        yield plain(f"setp.{test}", "f32", 2, "p")
    yield from (plain(f"setp.{test}", "u64", 2, "p") for test in ("lo", "ls", "hi", "hs"))
    for how in ("and", "or", "xor"):
        yield f".reg .pred %other; setp.lt.{how}.s32 %other|%op, %i32a, %i32b, !%q;"
        yield f"setp.lt.s32 %op, %i32a, %i32b; {how}.pred %op, %op, %q;"
    yield ".reg .pred %other; setp.gt.f16x2 %other|%op, %f16x2a, %f16x2b;"
    yield from (plain(f"set.lt.{result}", type, 2, 32) for result in ("u32", "f32") for type in ("s32", "f32"))
    yield from (plain(f"set.gt.{result}", "f16x2", 2) for result in ("u32", "f16x2"))
    yield from (
        plain("selp", "b64", 2, tail=", %q"),
        "slct.b32.s32 %o32, %i32a, %i32b, %i32c;",
        "slct.b32.f32 %o32, %i32a, %i32b, %f32c;",
    )
    for kind in ("finite", "infinite", "number", "notanumber", "normal", "subnormal"):
        yield from (plain(f"testp.{kind}", type, 1, "p") for type in ("f32", "f64"))


def _cvt(modifiers, result, type, count=1):
    return plain(".".join(filter(None, ("cvt", modifiers, result))), type, count, bits(result))


def _convert():
    whole = ("u8", "s8", *INTEGERS)
    for result, type in product(whole, whole):
        yield _cvt("", result, type)
        if int(result[1:]) < int(type[1:]) or (result[0], type[0]) == ("u", "s"):
            yield _cvt("sat", result, type)
    for mode in MODES:
        yield from (
            _cvt(f"{mode}i", result, type)
            for result in ("s8", "u16", "s32", "u32", "s64", "u64")
            for type in ("f32", "f64")
        )
        yield from (
            _cvt(mode, result, type) for result in ("f16", "f32", "f64") for type in ("s16", "u32", "s64", "u64")
        )
        yield from (_cvt(f"{mode}i", type, type) for type in ("f16", "f32", "f64"))
        yield from (
            _cvt(mode, "f32", "f64"),
            _cvt(mode, "f16", "f32"),
            _cvt(mode, "f16", "f64"),
            _cvt(mode, "bf16", "f32"),
        )
    yield from (_cvt("", "f32", "f16"), _cvt("", "f32", "bf16"), _cvt("", "f64", "f32"), _cvt("", "f64", "f16"))
    yield from (
        _cvt("sat", "f32", "f32"),
        _cvt("ftz", "f32", "f32"),
        _cvt("rzi", "s32", "f16"),
        _cvt("rna", "tf32", "f32"),
    )
    for modifiers, type in product(("rn", "rz", "rn.relu", "rn.satfinite"), ("f16", "bf16")):
        yield from (_cvt(modifiers, type, "f32"), _cvt(modifiers, f"{type}x2", "f32", 2))
    for type in ("e4m3x2", "e5m2x2"):
        yield from (_cvt("rn.satfinite", type, "f32", 2), _cvt("rn.satfinite.relu", type, "f32", 2))
        yield from (_cvt("rn.satfinite", type, "f16x2"), _cvt("rn", "f16x2", type))


def _warp():
    for mode, control in product(("up", "down", "bfly", "idx"), (0, 31, 0x181F, 0x1000)):
        yield f"shfl.sync.{mode}.b32 %t0|%op, %i32a, %n, {control}, -1; selp.b32 %t1, 1, 0, %op; mov.b64 %o64, {{%t0, %t1}};"
    yield from (
        f"setp.lt.u32 %op, %n, {limit}; vote.sync.{mode}.pred %op, %op, -1;"
        for mode in ("all", "any", "uni")
        for limit in (1, 69)
    )
    halves = "setp.lt.u32 %op, %lane, 16; selp.b32 %t0, 0xFFFF, 0xFFFF0000, %op;"
    yield from ("vote.sync.ballot.b32 %o32, !%q, -1;", f"{halves} vote.sync.ballot.b32 %o32, %q, %t0;")
    yield from ("match.any.sync.b32 %o32, %n, -1;", "match.all.sync.b32 %o32, %i32b, -1;")
    for operation in ("add.u32", "min.s32", "max.u32", "and.b32", "or.b32", "xor.b32"):
        yield f"{halves} redux.sync.{operation} %o32, %i32a, %t0;"
    yield from ("bar.red.popc.u32 %o32, 1, %q;", "bar.red.and.pred %op, 1, %q;", "bar.red.or.pred %op, 2, 128, !%q;")
    yield from (
        f"mov.u32 %o32, %{name};" for name in ("laneid", "nctaid.x", "lanemask_lt", "lanemask_ge", "lanemask_eq")
    )


def _memory():
    own = "mad.lo.u32 %t9, %thread, 16, %spare;"
    for type in ("u8", "s8", "u16", "s16", "s32"):
        yield f"{own} st.shared.v2.b64 [%t9], {{%i64a, %i64b}}; ld.shared.{type} %o64, [%t9 + 8];"
    yield ".local .align 8 .b8 own[16]; st.local.b64 [own + 8], %i64a; cvta.local.u64 %w0, own; ld.u32 %o32, [%w0 + 12];"
    for operation in (
        "add.u32",
        "min.s32",
        "max.u32",
        "and.b32",
        "or.b32",
        "xor.b32",
        "inc.u32",
        "dec.u32",
        "exch.b32",
    ):
        yield f"st.global.b32 [%in], %i32a; atom.global.{operation} %t0, [%in], %i32b; ld.global.b32 %t1, [%in]; {digest(2)}"
    yield "st.global.b32 [%in], %i32a; atom.global.cas.b32 %t0, [%in], %i32b, %i32c; ld.global.b32 %o32, [%in];"
    yield "st.global.b32 [%in], %f32a; red.global.add.f32 [%in], %f32b; ld.global.b32 %o32, [%in];"
    yield (
        "bar.sync 0; mad.lo.u32 %t0, %thread, 4, %spare; st.shared.u32 [%t0], 0; bar.sync 0; mad.lo.u32 %t1, %n, 4, %spare;"
        "red.shared.add.u32 [%t1], %i32a; bar.sync 0; ld.shared.u32 %o32, [%t0]; bar.sync 0;"
    )
    yield (
        f"{own} and.b64 %w0, %whole, -16; rem.u32 %t8, %n, 17; cp.async.cg.shared.global [%t9], [%w0], 16, %t8;"
        f"cp.async.wait_all; ld.shared.v4.b32 {listed('%t', 4)}, [%t9]; {digest(4)}"
    )
    rows = "mul.lo.u32 %t8, %thread, 37; and.b32 %t8, %t8, 511; mad.lo.u32 %t8, %t8, 16, %tile;"
    for count, transposed in product((1, 2, 4), ("", ".trans")):
        shape = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16"
        yield f"{rows} ldmatrix.{shape} {listed('%t', count)}, [%t8]; {digest(count)}"
        values = "{" + ", ".join(("%i32a", "%i32b", "%i32c", "%n")[:count]) + "}"
        yield (
            f"{own} st.shared.v2.b64 [%t9], {{0, 0}}; bar.sync 0; stmatrix.{shape} [%t9], {values}; bar.sync 0;"
            f"ld.shared.v4.b32 {listed('%t', 4)}, [%t9]; {digest(4)}"
        )
    yield "movmatrix.sync.aligned.m8n8.trans.b16 %o32, %i32a;"


def _tma():
    """Boxes that overhang the tensor on each side, with every second row."""
    for swizzle, corner in product((0, 32, 64, 128), ("8, 3, 0", "88, -3, 2")):
        nbytes = max(swizzle, 16) * 8 * 2
        yield f"""bar.sync 0; cvta.param.u64 %w0, map{swizzle};
            @%first mbarrier.init.shared.b64 [%spare + 4096], 1; fence.proxy.async; bar.sync 0;
            @%first mbarrier.arrive.expect_tx.shared.b64 _, [%spare + 4096], {nbytes};
            @%first cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
                [%spare], [%w0, {{{corner}}}], [%spare + 4096];
            WAIT: mbarrier.try_wait.parity.shared.b64 %op, [%spare + 4096], 0; @!%op bra WAIT;
            rem.u32 %t9, %thread, {nbytes // 16}; mad.lo.u32 %t9, %t9, 16, %spare; ld.shared.v4.b32 {listed("%t", 4)}, [%t9];
            bar.sync 0; @%first mbarrier.inval.shared.b64 [%spare + 4096]; {digest(4)}"""


# Products are of small whole numbers, whose sums are exact in any order.
FETCH = "mad.lo.u32 %t63, %n, 4, %tile; mad.lo.u32 %t63, %thread, 64, %t63;"
FETCH += "".join(f"ld.shared.b32 %t{40 + i}, [%t63 + {4 * i}];" for i in range(6))


def _sums(type):
    return ("s32", "cvt.s32.u32") if type == "s8" else ("f32", "cvt.rn.f32.u32")


def _mma(type, size):
    accumulator, start = _sums(type)
    for k_bytes in (32,) if type[0] == "e" else (16, 32):
        a, b = listed("%t", k_bytes // 8, 40), listed("%t", k_bytes // 16, 44)
        yield (
            f"{FETCH} {start} %t60, %n; {start} %t61, %m; mma.sync.aligned.m16n8k{k_bytes // size}.row.col."
            f"{accumulator}.{type}.{type}.{accumulator} {listed('%t', 4)}, {a}, {b}, {{%t60, %t61, %t61, %t60}}; {digest(4)}"
        )


def _wgmma(type, size):
    accumulator, start = _sums(type)
    for swizzle, transposed, from_registers in product(range(4), (0, 1) if size == 2 else (0,), (False, True)):
        fields = swizzle << 62 | 2048 // 16 << 32 | 1024 // 16 << 16
        flags = "" if type == "s8" else ", 1, -1" + f", {transposed}" * (2 - from_registers) * (size == 2)
        yield f"""{FETCH} {"".join(f"{start} %t{i}, %n;" for i in range(32))}
            cvt.u64.u32 %w0, %tile; shr.u64 %w0, %w0, 4; add.u64 %w0, %w0, {fields}; add.u64 %w1, %w0, 512;
            wgmma.fence.sync.aligned;
            wgmma.mma_async.sync.aligned.m64n64k{32 // size}.{accumulator}.{type}.{type} {listed("%t", 32)},
                {listed("%t", 4, 40) if from_registers else "%w0"}, %w1, 1{flags};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {digest(32)}"""


def _double_products():
    fetch = "mad.lo.u32 %t63, %n, 8, %tile; mad.lo.u32 %t63, %thread, 64, %t63; .reg .f64 %d<20>;"
    fetch += "".join(f"ld.shared.f64 %d{i}, [%t63 + {8 * i}];" for i in range(16))
    for m, k in ((8, 4), (16, 4), (16, 8), (16, 16)):
        operands = (
            listed("%d", m // 4, 16),
            listed("%d", m * k // 32),
            listed("%d", k // 4, 8),
            listed("%d", m // 4, 12),
        )
        narrow = "".join(f"cvt.rn.f32.f64 %t{i}, %d{16 + i};" for i in range(m // 4))
        yield f"{fetch} mma.sync.aligned.m{m}n8k{k}.row.col.f64.f64.f64.f64 {', '.join(operands)}; {narrow} {digest(m // 4)}"


def _video():
    operands = "%i32a{}, %i32b{}".format
    for signs in ("u32.u32.u32", "s32.s32.s32", "s32.u32.s32", "u32.s32.u32"):
        for opcode in ("vadd", "vsub", "vabsdiff", "vmin", "vmax"):
            yield from (f"{opcode}.{signs}{sat} %o32, {operands('', '')};" for sat in ("", ".sat"))
            yield f"{opcode}.{signs}.sat %o32, {operands('.b1', '.h1')};"
            yield from (
                f"{opcode}.{signs}.{second} %o32, {operands('.h0', '.b3')}, %i32c;" for second in ("add", "min", "max")
            )
            yield from (
                f"{opcode}.{signs}{sat} %o32.{part}, {operands('.h0', '.b2')}, %i32c;"
                for sat in ("", ".sat")
                for part in ("b2", "h1")
            )
        for opcode, sat in product(("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vavrg"), ("", ".sat", ".add")):
            yield from (f"{opcode}{count}.{signs}{sat} %o32, {operands('', '')}, %i32c;" for count in (2, 4))
            yield f"{opcode}2.{signs}{sat} %o32.h1, {operands('.h02', '.h11')}, %i32c;"
            yield f"{opcode}4.{signs}{sat} %o32.b20, {operands('.b7130', '.b2645')}, %i32c;"
        for opcode, sat, mode in product(("vshl", "vshr"), ("", ".sat"), ("clamp", "wrap")):
            yield f"{opcode}.{signs[:7]}.u32{sat}.{mode} %o32, %i32a, %n;"
        for options in ("", ".sat", ".po", ".shr7", ".sat.shr15"):
            yield from (
                f"vmad.{signs}{options} %o32, {operands(*parts)}, %i32c;" for parts in (("", ""), (".h1", ".b0"))
            )
        yield from (
            f"vmad.{signs}.sat %o32, {terms};" for terms in ("-%i32a.h0, %i32b.h0, %i32c", "%i32a.h0, %i32b.h0, -%i32c")
        )
        for test in ("eq", "lt", "ge"):
            yield f"vset.{signs[4:]}.{test} %o32, {operands('.b0', '')};"
            yield f"vset.{signs[4:]}.{test}.add %o32, {operands('', '.h1')}, %i32c;"
            yield from (
                f"vset{count}.{signs[4:]}.{test}{add} %o32, {operands('', '')}, %i32c;"
                for count in (2, 4)
                for add in ("", ".add")
            )


def _packed():
    yield from (f"cvt.pack.sat.{kind}16.s32 %o32, %i32a, %i32b;" for kind in "us")
    yield from (
        f"cvt.pack.sat.{kind}{width}.s32.b32 %o32, %i32a, %i32b, %i32c;" for kind in "us" for width in (2, 4, 8)
    )
    yield from (f"{opcode}.{kind}16x2 %o32, %i32a, %i32b;" for opcode in ("add", "min", "max") for kind in "us")
    yield from (f"{opcode}.relu.s16x2 %o32, %i32a, %i32b;" for opcode in ("min", "max"))
    yield "and.b32 %t0, %n, 31; sub.s32 %t1, %m, 35; shr.s32 %t1, %t1, 2; fns.b32 %o32, %i32a, %t0, %t1;"
    # Each thread has 16 bytes of its own in `spare`.
    own = "mad.lo.u32 %t0, %thread, 16, %spare; .reg .b128 %x, %y, %z; mov.b128 %x, {%i64a, %i64b}; mov.b128 %y, {%i64b, %i64c};"
    fold = "ld.shared.b128 %x, [%t0]; mov.b128 {%w0, %w1}, %x; mov.b128 {%w2, %w3}, %z; xor.b64 %w0, %w0, %w3; mad.lo.u64 %o64, %w0, 3, %w1;"
    for atom in ("exch.b128 %z, [%t0], %y", "cas.b128 %z, [%t0], %x, %y", "cas.b128 %z, [%t0], %y, %y"):
        yield f"{own} st.shared.b128 [%t0], %x; atom.shared.{atom}; {fold}"
    for operation, type in (("add", "f32"), *((each + ".noftz", "f16x2") for each in ("add", "min", "max"))):
        pair = f"{{%{type}a, %{type}b}}"
        yield (
            f"st.global.v2.b32 [%out + RESULT], {pair}; red.global.{operation}.v2.{type} [%out + RESULT], {{%{type}b, %{type}c}};"
            "ld.global.u64 %o64, [%out + RESULT];"
        )


def _wmma(type, size):
    """Only what is stored is compared, since a fragment's order is the GPU's own."""
    shapes = (
        [(16, 16, 8)] if type == "tf32" else [(8, 8, 4)] if type == "f64" else [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
    )
    results = {"f16": ("f32", "f16"), "s8": ("s32",), "f64": ("f64",)}.get(type, ("f32",))
    word = 8 if type == "f64" else 4
    for (m, n, k), result, (first, second) in product(shapes, results, (("row", "col"), ("col", "row"))):
        shape, width = f"m{m}n{n}k{k}", {"f16": 2, "f64": 8}.get(result, 4)
        a, b = (
            listed(f"%{name}", 8 if type == "f16" else side * k * size // 32 // word)
            for name, side in (("a", m), ("b", n))
        )
        c, types = (
            listed("%c", count := m * n * width // 32 // word),
            f"{result}.{result}" if type == "f16" else f"{result}.{type}.{type}.{result}",
        )
        yield (
            f".reg .b{8 * word} %a<8>, %b<8>, %c<8>; {''.join(f'mov.b{8 * word} %c{i}, 0;' for i in range(count))}"
            f"wmma.load.a.sync.aligned.{first}.{shape}.shared.{type} {a}, [%tile], 32;"
            f"wmma.load.b.sync.aligned.{second}.{shape}.shared.{type} {b}, [%tile + 8192];"
            f"wmma.mma.sync.aligned.{first}.{second}.{shape}.{types} {c}, {a}, {b}, {c};"
            "shr.u32 %t9, %thread, 5; mad.lo.u32 %t9, %t9, 1024, %spare; bar.warp.sync -1;"
            f"wmma.store.d.sync.aligned.{first}.{shape}.shared.{result} [%t9], {c}; bar.warp.sync -1;"
            f"wmma.load.c.sync.aligned.{first}.{shape}.shared.{result} {c}, [%t9];"
            f"wmma.mma.sync.aligned.{first}.{second}.{shape}.{types} {c}, {a}, {b}, {c}; bar.warp.sync -1;"
            f"wmma.store.d.sync.aligned.{second}.{shape}.shared.{result} [%t9], {c}; bar.warp.sync -1;"
            f"mad.lo.u32 %t9, %lane, {m * n * width // 32}, %t9;"
            + "".join(f"ld.shared.b32 %t{i}, [%t9 + {4 * i}];" for i in range(m * n * width // 128))
            + digest(m * n * width // 128)
        )


_SIZES = {"f16": 2, "bf16": 2, "tf32": 4, "e4m3": 1, "e5m2": 1, "s8": 1}

# Each with the type of the numbers in `tile`.
GROUPS = {
    **{
        make.__name__[1:]: (list(make()), "f16")
        for make in (_integer, _bits, _floating, _compare, _convert, _warp, _memory, _tma, _video, _packed)
    },
    **{
        f"{type}{make.__name__}": (list(make(type, size)), type)
        for type, size in _SIZES.items()
        for make in (_mma, _wgmma)
    },
    **{
        f"{type}_wmma": (list(_wmma(type, size)), type)
        for type, size in (_SIZES | {"f64": 8}).items()
        if type[0] != "e"
    },
    "f64_mma": (list(_double_products()), "f64"),
}

# (instruction, its operands, the range of inputs, relative error, absolute error), as PTX documents them.
APPROXIMATE = [
    ("ex2.approx.f32", 1, lambda a, b: abs(a) < 120, 2**-21.9, 0),
    ("lg2.approx.f32", 1, lambda a, b: a > 0, 2**-22, 2**-22),
    ("sin.approx.f32", 1, lambda a, b: abs(a) < 6.28, 0, 2**-20.5),
    ("cos.approx.f32", 1, lambda a, b: abs(a) < 6.28, 0, 2**-20.5),
    ("tanh.approx.f32", 1, lambda a, b: a == a, 2**-11, 0),
    ("rcp.approx.ftz.f32", 1, lambda a, b: a == a, 2**-23, 0),
    ("rsqrt.approx.f32", 1, lambda a, b: a == a, 2**-22.4, 0),
    ("sqrt.approx.f32", 1, lambda a, b: a == a, 2**-22.4, 0),
    ("div.approx.f32", 2, lambda a, b: (abs(b) >= 2**-126) & (abs(b) < 2**126), 2**-21.9, 2**-148),
    ("div.full.f32", 2, lambda a, b: a == a, 2**-21.9, 2**-148),
]
