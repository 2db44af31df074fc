"""The quick ways through `Launcher.run` must tell apart all calls that the checks or the plan do."""

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.arguments.readers import read_array
from singe_ptx.calling.recognition import fingerprint, recogniser

CHANGES = {
    "dtype": lambda torch, tensor: tensor.view(torch.int32),
    "shape": lambda torch, tensor: tensor[:3],
    "rank": lambda torch, tensor: tensor[None],
    "strides": lambda torch, tensor: tensor.T,
    "alignment": lambda torch, tensor: tensor.as_strided((4, 4), (4, 1), 1),
    "requires_grad": lambda torch, tensor: tensor.detach().requires_grad_(),
    "negation": lambda torch, tensor: torch._neg_view(tensor),
    "no tensor": lambda torch, tensor: tensor.data_ptr(),
}


@pytest.fixture(autouse=True)
def _known_tensor_types(torch):
    read_array(torch.zeros(1))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("scalars", [(), (3, 0.5)])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_any_change_to_a_tensor_is_seen(torch, place, change, scalars, in_place, mode):
    first, second, third = torch.zeros(3, 4, 4, device=place)
    changed = (third, *scalars, CHANGES[change](torch, first))
    example, alike = ((tensor, *scalars, tensor if in_place else first) for tensor in (second, third))
    with getattr(torch, mode)():
        recognise, key = recogniser(example, ()), fingerprint(example, ())
        assert fingerprint(alike, ()) == key and recognise(alike, ())
        assert fingerprint(changed, ()) != key
        assert recognise(changed, ()) == (change == "alignment")  # which the launch sees, as it reads the addresses


def test_any_change_but_that_of_a_float_is_seen(torch, place):
    tensor = torch.zeros(4, device=place)
    recognise = recogniser((tensor, 1, (2, 3), 0.5), ("scale",))
    assert recognise((tensor, 1, (2, 3), 2.5), ("scale",))
    assert not recognise((tensor, 1, (2, 3), 0.5), ("eps",))
    for scalars in (2, (2, 3), 0.5), (True, (2, 3), 0.5), (1, (2.0, 3), 0.5), (1, (2, 3), 1), (1, (2, 3)):
        assert not recognise((tensor, *scalars), ("scale",))


def test_a_torch_without_the_guards_falls_back_on_fingerprints(torch, place, monkeypatch):
    monkeypatch.delattr(torch._C._dynamo.guards, "TensorGuards")
    tensor, relu = torch.zeros(4, device=place), sp.Launcher("relu_f32")
    assert not recogniser((tensor,), ())((tensor,), ())
    for value in range(5):
        relu.run(torch.full((4,), float(value), device=place), tensor)
        assert tensor.tolist() == [value] * 4


def test_calls_may_come_in_any_order(torch, place):
    add = sp.Launcher("add_f32")
    for length in [8, 8, 8, 8, 5, 8, 5, 8, 5, 8, 8, 3, 5, 5, 8]:
        a, b, out = torch.randn(3, 16, device=place)
        expected = torch.cat([(a + b)[:length], out[length:]])
        add.run(a[:length], b[:length], out[:length])
        np.testing.assert_array_equal(out.cpu(), expected.cpu())
