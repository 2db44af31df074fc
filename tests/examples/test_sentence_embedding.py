import os

import pytest

from tools.examples.sentence_embedding import MODEL, Encoder, file_of

SENTENCES = ["A cat sleeps on the sofa.", "The kitten is napping.", "Prices rose sharply."]


@pytest.fixture
def model():
    """From the hub, or from the folder that TEST_MINILM names."""
    pytest.importorskip("transformers")
    name = os.environ.get("TEST_MINILM", MODEL)
    try:
        file_of(name, "config.json")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    return name


def test_trained_weights_agree_with_transformers(model, torch):
    from transformers import AutoModel, AutoTokenizer

    ours = Encoder(model).encode(SENTENCES)
    tokenizer, bert = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).float()
    for sentence, vector in zip(SENTENCES, ours, strict=True):
        theirs = bert(**tokenizer(sentence, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        assert vector @ torch.nn.functional.normalize(theirs, dim=0).numpy() > 0.999
    assert ours[0] @ ours[1] > ours[0] @ ours[2] + 0.3
