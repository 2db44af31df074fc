"""A program written against the last release still works: names may be added, and none may change or go."""

import importlib

import pytest

from tests.public_api import PARTS, recorded


def takes_every_call_of(now, then):
    """Those by position keep their order, and a new parameter has a default."""
    by_position, by_position_then = ([each for each in both if each[0] != "*"] for both in (now, then))
    kept = all(new == old or new.startswith(f"{old}=") for new, old in zip(by_position, by_position_then, strict=False))
    names_then = {each.lstrip("*").partition("=")[0] for each in then}
    return (
        kept
        and len(by_position) >= len(by_position_then)
        and all(each in now or each[1:] in now for each in then if each[0] == "*")
        and all("=" in each or each.lstrip("*") in names_then for each in now)
    )


@pytest.mark.parametrize(
    ("now", "is_fine"),
    [
        (["a", "b=1", "c=2", "*d=3", "*e=4"], True),
        (["a=0", "b=1", "d=3"], True),
        (["b=1", "a", "*d=3"], False),
        (["a", "b=2", "*d=3"], False),
        (["a", "*b=1", "*d=3"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*d=3", "*e"], False),
    ],
)
def test_the_comparison_of_signatures(now, is_fine):
    assert takes_every_call_of(now, ["a", "b=1", "*d=3"]) == is_fine


@pytest.mark.parametrize("part", ["python", "kernels"])
def test_names_and_signatures(part):
    now = dict(PARTS[part]())
    assert not [
        name for name, then in recorded(part).items() if name not in now or not takes_every_call_of(now[name], then)
    ]


@pytest.mark.parametrize("part", ["accepted", "flags", "variables"])
def test_all_that_was_taken_still_is(part):
    now = dict(PARTS[part]())
    assert not [(name, each) for name, then in recorded(part).items() for each in then if each not in now.get(name, ())]


def test_result_dtypes():
    assert recorded("result dtypes").items() <= dict(PARTS["result dtypes"]()).items()


def test_each_function_is_still_a_torch_operator_with_its_parameters(torch):
    torch_ops = importlib.import_module("singe_ptx.torch_ops")
    for name in recorded("result dtypes"):
        then = [each.partition("=")[0] for each in recorded("python")[f"singe_ptx.ops.{name}"]]
        assert callable(getattr(torch_ops, name))
        schema = getattr(torch.ops.singe_ptx, name).default._schema
        assert [each.name for each in schema.arguments][: len(then)] == then
