import pytest

from tools.examples.moe_layer import ALLOWED_ERROR, Layer, Weights, error_of, main


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize("precision", ALLOWED_ERROR)
def test_one_graph_follows_each_new_routing(device, precision):
    weights = Weights.random(experts=3, top_k=2, hidden=128, width=128, precision=precision)
    layer = Layer(weights, tokens=5, device=device)
    for seed in (1, 2):
        assert error_of(layer, weights, seed) <= ALLOWED_ERROR[precision]


def test_the_command_checks_both_precisions(capsys):
    assert main([]) == 0
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == ["bf16", "fp8"]


def test_the_command_refuses_sizes_that_the_blocks_do_not_divide(capsys):
    with pytest.raises(SystemExit):
        main(["--hidden", "100"])
    assert "multiples of 128" in capsys.readouterr().err


def test_a_layer_of_real_size(gpu):
    assert main(["--tokens", "512", "--experts", "16", "--top-k", "4", "--hidden", "1024", "--width", "512"]) == 0
