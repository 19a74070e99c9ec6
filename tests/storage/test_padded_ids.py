"""Earlier releases stored ids with the spaces around them."""

import json

import numpy as np
import pytest
import torch

from ensue.storage.model_file import load
from tests.commands import ensue
from tests.release.stored import FOLDER
from tests.storage.test_model_file import opened, rewrite

SHOP = FOLDER / "version-2" / "shop.ensue"


def respelt(source, path, spellings):
    """A copy of the file, with other texts for some ids."""
    metadata, tensors = opened(source)
    for name in [name for name in tensors if name == "texts" or name.endswith(".ids")]:
        text = tensors[name].numpy().tobytes().decode()
        for old, new in spellings.items():
            text = text.replace(json.dumps(old), json.dumps(new))
        tensors[name] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    rewrite(path, metadata, tensors)
    return path


@pytest.mark.parametrize("source", [FOLDER / "transitions.ensue", SHOP])
def test_a_padded_id_is_the_plain_one(source, tmp_path):
    path = respelt(source, tmp_path / "m.ensue", {"u1": "u1 ", "i1": "\ti1"})
    wanted, found = (ensue("recommend", each, "--user", "u1", "-k", 99, "--format", "csv") for each in (source, path))
    assert found == wanted


def test_ids_that_differ_only_in_padding_become_one_and_lose_no_event(tmp_path):
    path = respelt(SHOP, tmp_path / "m.ensue", {"u2": " u1", "i2": "i1 "})
    before, after = load(SHOP).dataset, load(path).dataset
    for side, plain, other in (("user", "u1", "u2"), ("item", "i1", "i2")):
        counts = [each.events.seen_from(side).by_user.degrees for each in (before, after)]
        assert counts[1][after.ids(side).encode([plain])] == counts[0][before.ids(side).encode([plain, other])].sum()
    assert np.array_equal(after.events.time, before.events.time)
    ensue("update", path, "--forget", "u1", "--forget-item", "i1")
    dataset = load(path).dataset
    held = [*dataset.users.texts, *dataset.items.texts, *dataset.catalogues["item"].ids.texts]
    assert not {"u1", "i1"} & {text.strip() for text in held}
