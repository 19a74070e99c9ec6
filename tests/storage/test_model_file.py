import copy
import json
import os
import random
import resource
import shutil
import stat
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from ensue import EnsueError, Recommender
from ensue.data.task import Feedback
from ensue.engine.engine import Engine, Request
from ensue.storage.model_file import files, load, save
from tests.commands import HEADER, chain, ensue, frame, lists, refused
from tests.release.stored import FOLDER, LOG

ODD_VALUES = [None, True, False, -1, 0, 1, 3, 999, 0.5, "", "x", "popular", [], [1], {}, {"a": 1}]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("file") / "model.ensue"
    Recommender("auto", {"epochs": 1, "dim": 8}).fit(frame(chain(users=8)), titles={"i1": "One"}).save(path)
    return path


@pytest.fixture
def path(original, tmp_path):
    (tmp_path / "model.ensue").write_bytes(original.read_bytes())
    return tmp_path / "model.ensue"


def opened(path):
    with safe_open(path, "pt") as file:
        return file.metadata(), {name: file.get_tensor(name).clone() for name in list(file.keys())}


def rewrite(path, metadata, tensors):
    save_file(tensors, path, metadata | {"crc32": files.checksum(metadata["header"], tensors)})


def answer(path):
    """A list from the file, or None if it is refused."""
    try:
        return Engine(load(path, mapped=False)).answer("user", [Request("u1")])[0].ids
    except EnsueError:
        return None


def test_a_file_cut_short_or_with_a_flipped_bit_is_refused(path):
    content, rng, wanted = path.read_bytes(), random.Random(0), answer(path)
    header_end = 8 + int.from_bytes(content[:8], "little")
    for length in [0, 1, 8, header_end, len(content) - 1, *rng.sample(range(len(content)), 20)]:
        path.write_bytes(content[:length])
        with pytest.raises(EnsueError, match="cut short"):
            load(path)
    for place in [*range(8), *rng.sample(range(header_end), 100), *rng.sample(range(header_end, len(content)), 50)]:
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        assert answer(path) in ([None, wanted] if place < header_end else [None])


def test_edited_metadata_gives_lists_or_a_refusal(path):
    def places(value, route=()):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield (*route, key)
            yield from places(value[key], (*route, key))

    (metadata, tensors), rng, outcomes = opened(path), random.Random(0), set()
    header = json.loads(metadata["header"]) | {"report": {}}
    for *route, key in places(header):
        edited = holder = copy.deepcopy(header)
        for step in route:
            holder = holder[step]
        holder[key] = rng.choice(ODD_VALUES)
        if rng.random() < 0.15:
            del holder[key]
        rewrite(path, metadata | {"header": json.dumps(edited)}, tensors)
        outcomes.add(answer(path) is None)
    assert outcomes == {True, False}


def test_arrays_that_do_not_fit_together_are_refused(path):
    metadata, tensors = opened(path)
    wanted = answer(path)
    for name in [name for name in tensors if not name.startswith("user.")]:
        for changed in ({name: tensors[name][:-1].clone()}, {name: tensors[name].double()}, {}):
            rewrite(path, metadata, {key: each for key, each in tensors.items() if key != name} | changed)
            is_recounted = name.startswith("statistics.") and not changed
            assert answer(path) == (wanted if is_recounted else None), name


def test_positions_may_have_64_bits_and_events_any_column(path):
    metadata, tensors = opened(path)
    wanted = answer(path)
    wide = {name: tensors[name].long() for name in ("events.sequence", "index.user.positions", "index.item.positions")}
    device = tensors["events.user"] % 3
    rewrite(path, metadata, tensors | wide | {"fields.device": device})
    save(load(path), path)
    assert answer(path) == wanted and opened(path)[1]["fields.device"].equal(device)


def test_other_files_are_named_for_what_they_are(path, tmp_path):
    metadata, tensors = opened(path)
    rewrite(path, metadata | {"version": str(files.FORMAT_VERSION + 1)}, tensors)
    assert "Upgrade Ensue" in refused("recommend", path, "--all")
    save_file({"weight": torch.zeros(2)}, path)
    assert "another program's file" in refused("recommend", path, "--all")
    torch.save({"weight": torch.zeros(2)}, path)
    assert "not an Ensue model" in refused("recommend", path, "--all")
    assert "ensue fit" in refused("recommend", tmp_path, "--all")


def test_a_full_disk_leaves_the_earlier_file_whole(path, original):
    artifact, limits = load(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(EnsueError, match="has room"):
            save(artifact, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], original.read_bytes())


def test_ctrl_c_leaves_the_earlier_file_whole(path, original, monkeypatch):
    def interrupted(tensors, target, metadata):
        target.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(load(path), path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], original.read_bytes())


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(path):
    new, before = path.with_name("new"), os.umask(0o027)
    path.chmod(0o604)
    try:
        for target in (new, path):
            save(load(path), target)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (new, path)] == [0o640, 0o604]


def test_a_loaded_model_does_not_map_its_file(path):
    shop, wanted = Recommender.load(path), answer(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert list(shop.recommend("u1")["item"]) == wanted


def test_a_mapped_model_shares_its_events_with_the_file(path):
    artifact = load(path, mapped=True)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert not artifact.dataset.events.time.any()


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("unable to mmap 9 bytes: Cannot allocate memory (12)")])
def test_running_out_of_memory_is_not_called_damage(path, monkeypatch, error):
    monkeypatch.setattr(files, "safe_open", Mock(side_effect=error))
    assert "Out of memory while loading" in refused("recommend", path, "--all")


def test_the_version_follows_the_content(path, tmp_path):
    artifact = load(path)
    assert save(artifact, tmp_path / "copy").version == load(tmp_path / "copy", mapped=True).version == artifact.version
    assert save(replace(artifact, store_mark="a:1"), path).version == load(path).version != artifact.version


def test_types_values_and_catalogues_come_back(tmp_path):
    rows = [(*row, ("view", "buy")[number % 2], number % 5 or None) for number, row in enumerate(chain(users=8))]
    items = pd.DataFrame({"item": [f"i{n}" for n in range(33)], "brand": ["Acme", "Bolt", "Core"] * 11})
    users = pd.DataFrame({"user": [f"u{n}" for n in range(9)], "city": ["Oslo", "Lima", "Rome"] * 3})
    options = {"type": "kind", "value": "stars", "target": ["buy"], "min_value": 2, "items": items, "users": users}
    shop = Recommender("popular").fit(frame(rows, (*HEADER, "kind", "stars")), **options)
    before = shop._engine.artifact.dataset
    shop.save(tmp_path / "shop")
    after = load(tmp_path / "shop").dataset
    assert after.feedback == before.feedback == Feedback(("buy", "view"), ("buy",), True, 2)
    np.testing.assert_equal(after.events.fields, before.events.fields)
    for side in ("user", "item"):
        assert after.events.attributes[side].width > 0
        np.testing.assert_equal(vars(after.events.attributes[side]), vars(before.events.attributes[side]))


def test_a_version_1_file_knows_its_old_log_and_is_saved_in_todays_format(tmp_path):
    path = shutil.copy(FOLDER / "transitions.ensue", tmp_path)
    before = lists(path, "--all").out
    assert "Added 0 events" in ensue("update", path, LOG).err
    assert (opened(path)[0]["version"], lists(path, "--all").out) == ("3", before)
