import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singe_ptx as sp
from singe_ptx.source import text
from singe_ptx.source.parser import parse
from singe_ptx.source.syntax import Instruction
from tests.snippets import SAXPY

AS_COMPILERS_WRITE = """.version 8.0
.target sm_90a, debug
.address_size 64
.file 1 "a \\"b\\".cu", 17, 230
.extern .func (.param .b32 result) vprintf(.param .b64 format, .param .b64 values);
.global .align 4 .u32 table[2][2] = {{1, 0x2}, {0b11, 04U}};
.global .u64 pointer = generic(table) + 4;
.visible .entry k(.param .u64 .ptr .global .align 16 k_param_0) .reqntid 128 .maxnreg 64
{
    .reg .b32 %r<3>; .reg .pred p;
    .loc 1 7 3, function_name $L__info_string0, inlined_at 1 9 1
$L__BB0_1:
    .pragma "nounroll";
    @!p ld.global.L1::evict_last.v2.b32 { %r1, _ }, [ table + -8 ];
    prototype : .callprototype (.param .b32 _) _ (.param .b64 _);
    shfl.sync.down.b32 %r1|p, %r2, (1 << 4) - 1, 0f3F800000, -1;
}
.section .debug_abbrev { .b8 1 .b64 $L__BB0_1 }
"""
PIECES = [*AS_COMPILERS_WRITE.replace(",", " , ").replace(";", " ; ").split(), "/*", '"', "\n", "0d", "1e999", "?", "<"]


def parsed(content):
    return parse(text.from_text(content))


def test_what_compilers_write():
    module = parsed(AS_COMPILERS_WRITE)
    (entry,) = module.entries
    load, shuffle = (item for item in entry.body.statements if isinstance(item, Instruction))
    assert (entry.tuning, entry.parameters[0].alignment) == ({"reqntid": (128,), "maxnreg": (64,)}, 8)
    assert [[item.value for item in row.items] for row in module.variables[0].initializer.items] == [[1, 2], [3, 4]]
    assert (load.guard.negated, load.modifiers[1], load.operands[1].displacement) == (True, "L1::evict_last", -8)
    assert [operand.value for operand in shuffle.operands[2:]] == [15, 1.0, -1]
    assert module.source.position(shuffle.operands[1].at)[1:] == (16, 31)


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("%tid.x;", "%tid.x", (11, 5)),
        (".f32 a", ".f31 a", (4, 60)),
        ("[n]", "[n", (14, 24)),
        ("4, %x", "4/0, %x", (20, 26)),
    ],
)
def test_a_syntax_error_has_its_place(old, new, place):
    with pytest.raises(sp.CompileError) as raised:
        parsed(SAXPY.replace(old, new))
    assert (raised.value.line, raised.value.column) == place


@pytest.mark.parametrize(
    "nested", ["{" * 10**6, "mov.u32 %i, " + "(" * 10**6, "mov.u32 %i, " + "-" * 10**6], ids=range(3)
)
def test_deep_nesting_is_refused(nested):
    with pytest.raises(sp.CompileError, match="limit of 64"):
        parsed(SAXPY.replace("    ret;", nested))


def test_a_huge_text_is_refused():
    with pytest.raises(sp.CompileError, match="limit of 32 MiB"):
        parsed(" " * (text.MAX_BYTES + 1))


@settings(max_examples=500)
@given(
    st.integers(0, len(AS_COMPILERS_WRITE)),
    st.integers(0, 30),
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8),
)
def test_any_text_is_parsed_or_placed(start, length, pieces):
    content = AS_COMPILERS_WRITE[:start] + " ".join(pieces) + AS_COMPILERS_WRITE[start + length :]
    try:
        module = parsed(content)
    except sp.CompileError as error:
        assert error.line is None or 1 <= error.line <= len(content.splitlines()) + 1
    else:
        assert all(module.source.text.startswith(item.name, item.at) for item in module.declarations)
