import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singe_ptx as sp
from singe_ptx.kernels import registry
from singe_ptx.kernels.variants import sample_steps
from singe_ptx.lint import lint_paths, lint_text, linter
from singe_ptx.lint.linter import lint_source
from singe_ptx.lint.rules import RULES
from singe_ptx.source import ptxas, templates, text
from singe_ptx.source.parser import parse
from tests.lint.examples import FAILING, PASSING, kernel
from tools.lint_accuracy import MUTATIONS


def cases(table):
    return [pytest.param(code, example, id=f"{code}-{i}") for code in table for i, example in enumerate(table[code])]


def codes(findings):
    return {finding.code for finding in findings}


@pytest.mark.parametrize(("code", "example"), cases(FAILING))
def test_a_failing_example_breaks_just_its_rule(code, example):
    assert codes(lint_text(example)) == {code}


@pytest.mark.parametrize(("code", "example"), cases(PASSING))
def test_a_passing_example_is_clean_and_assembles(code, example):
    assert lint_text(example) == []
    assert ptxas.assemble(text.from_text(example)).succeeded


def test_every_rule_has_examples_and_an_entry_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/lint.md").read_text()
    assert set(FAILING) == set(PASSING) == set(RULES) - {"E005", "E901", "W901", "W501", "W502"}
    assert not [code for code, rule in RULES.items() if f"| {code} | {rule.name} |" not in manual]


@pytest.mark.parametrize(
    "example",
    [
        kernel("vote.ballot.b32 %a, %p;"),
        kernel("shfl.idx.b32 %a, %a, 0, 31;"),
        *(
            kernel("") + f".entry other{rest} {{ ret; }}"
            for rest in ("(.param .b8 q[])", "(.param .v2 .u32 q)", "() .noreturn")
        ),
    ],
)
def test_what_ptxas_refuses_is_an_error(example):
    assert not ptxas.assemble(text.from_text(example)).succeeded
    assert lint_text(example, select=["E"])


def test_the_findings_of_ptxas(tmp_path):
    examples = {"E901": "st.param.u32 [count], %a;", "W901": "setmaxnreg.inc.sync.aligned.u32 64;", "none": ""}
    for code, body in examples.items():
        (tmp_path / "a.ptx").write_text(kernel(body).replace("sm_80", "sm_90a"))
        assert codes(lint_paths(tmp_path, ptxas=True)) == {code} - {"none"}


def test_a_finding_has_its_place_line_and_hint():
    (finding,) = lint_text(kernel("add.u32 %a, %att, 1;"), "mine.ptx")
    assert str(finding) == "mine.ptx:8:17: E201 %att is not declared here"
    assert (finding.text.strip(), finding.hint) == ("add.u32 %a, %att, 1;", "did you mean %at?")


@pytest.mark.parametrize(
    ("comment", "left"),
    [
        ("// noqa", set()),
        ("// noqa: W401", {"W403"}),
        ("// noqa w401 is fine", {"W403"}),
        ("// noqa: unused-label", {"W401"}),
        ("// noqa: nonsense", {"W401", "W403"}),
        ("/* why; noqa: W401, W403 */", set()),
        ("// noqa: E201", {"W401", "W403"}),
    ],
)
def test_a_comment_suppresses_findings_on_its_line(comment, left):
    assert codes(lint_text(kernel(f".reg .u32 %c; NOWHERE: {comment}"))) == left


def test_select_and_ignore():
    example = kernel(".reg .u32 %c; NOWHERE: ad.u32 %a, 1;")
    assert codes(lint_text(example, select=["W4"], ignore=["unused-label"])) == {"W401"}
    with pytest.raises(sp.ArgumentError, match="W999"):
        lint_text(example, select=["W999"])


def test_a_finding_in_a_template_points_at_the_written_line():
    expanded = next(sample_steps(registry.find("add_f16"), 90)).variant.code().source
    broken = text.Source(
        expanded.text.replace("griddepcontrol.wait", "griddepcontrol.await"), expanded.name, expanded.origins
    )
    (finding,) = (each for each in lint_source(broken) if each.code == "E103")
    assert finding.file == "ptx/lib/module.ptx"
    assert "griddepcontrol.wait" in (templates.PTX_ROOT / "lib/module.ptx").read_text().split("\n")[finding.line - 1]


@settings(max_examples=400)
@given(st.sampled_from([each for table in (FAILING, PASSING) for code in table for each in table[code]]), st.randoms())
def test_no_mutation_raises_anything(example, chance):
    for _ in range(3):
        example = chance.choice(list(MUTATIONS.values()))(example, kernel("add.u32 %a, %a, 1;"), chance)
    findings = lint_text(example)
    with contextlib.suppress(sp.CompileError):
        parse(text.from_text(example))
        assert "E004" not in codes(findings)


def test_a_function_too_large_to_follow_says_so_and_gets_the_other_rules(monkeypatch):
    example = kernel("NOWHERE: .reg .u32 %unset; add.u32 %a, %unset, 1;")
    assert codes(lint_text(example)) == {"W101", "W403"}
    monkeypatch.setattr(linter, "MAX_STATE_BITS", 1)
    assert codes(lint_text(example)) == {"W502", "W403"}
