"""The code for GPUs, on a stand-in."""

import pandas as pd
import pytest
import torch
import torch.distributed as dist

from ensue import EnsueError, Recommender
from ensue.models import all_models
from ensue.models.base import Learner
from ensue.training import processes
from tests.logs import chain_rows, quick_settings
from tests.training.card import CARD, Card

NEURAL = ["auto", *(name for name, kind in all_models().items() if issubclass(kind, Learner))]


@pytest.fixture
def card(monkeypatch):
    with Card(monkeypatch) as card:
        yield card


def test_the_stand_in_refuses_what_a_card_would(card):
    weight = torch.nn.Linear(2, 2).to(CARD).weight
    assert weight.device == CARD and (weight * torch.tensor(2.0))[torch.tensor([0])].is_cuda
    assert weight.detach().cpu().numpy().shape == (2, 2)
    for mistake in (lambda: weight + torch.ones(2), weight.detach().numpy, lambda: torch.ones(2)[weight[0] > 0]):
        with pytest.raises((RuntimeError, TypeError), match="card"):
            mistake()


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
@pytest.mark.parametrize("name", NEURAL)
def test_a_model_trains_answers_and_loads_on_a_card(card, tmp_path, name):
    events = pd.DataFrame(chain_rows(users=12, length=8), columns=["user", "item", "time"])
    events["time"] = pd.to_datetime(events["time"])
    options = {"two_sided": all_models()[name].serves_both_sides}
    if all_models()[name].reads_context:
        events["kind"] = ["view", "buy", "buy"] * (len(events) // 3)
        items = [{"item": f"i{number}", "brand": "abc"[number % 3]} for number in range(32)]
        users = [{"user": f"u{number}", "club": "ab"[number % 2]} for number in range(12)]
        options |= {"type": "kind", "target": "buy", "items": items, "users": users}
    model = Recommender(name, quick_settings(name) | {"epochs": 1}, device="cuda").fit(events, split="last", **options)
    model.save(tmp_path / "model")
    loaded = Recommender.load(tmp_path / "model")
    before = card.operations
    lists = [each.recommend(["u1", "u2"], k=2, explain=True) for each in (model, loaded)]
    assert card.operations > before > 0
    assert lists[0]["score"].tolist() == pytest.approx(lists[1]["score"].tolist(), abs=1e-4)
    assert len(loaded.similar("i1", k=2)) == len(loaded.audience("i1", k=2)) == 2


def test_a_card_that_torch_has_no_code_for(card, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand more")

    monkeypatch.setattr(torch, "ones", fail)
    assert processes.choose_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text and "uses the CPU" in caplog.text
    with pytest.raises(EnsueError, match=r"no kernel image.*--device cpu"):
        processes.choose_device("cuda")


def test_processes_on_cards_can_also_share_what_trains_on_the_cpu(monkeypatch):
    """As the ranker of `auto` does."""
    backends = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(dist, "init_process_group", backends.append)
    processes.join(CARD)
    assert dist.BackendConfig(dist.Backend(backends[0])).get_device_backend_map() == {"cpu": "gloo", "cuda": "nccl"}
