"""FPMC (Rendle, Freudenthaler and Schmidt-Thieme, "Factorizing Personalized Markov Chains", WWW 2010).

The previous basket is the user's last event, or all events of that instant when ties go together.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ensue.models import Events, IdTable, Pairs, PairwiseLearner, PairwiseSettings, Past, Task, by_code

_LONGEST_BASKET = 100


class FPMC(PairwiseLearner):
    """An item's score is its product with the user, plus its mean product with the items of the previous basket."""

    name = "fpmc"
    vectors_per_id = 3

    def __init__(self, settings: PairwiseSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.users = IdTable("user", task.n_users, settings.dim, std=0.01)
        self.previous = IdTable("item", task.n_items, settings.dim, std=0.01)
        self.items = IdTable("item", task.n_items, 2 * settings.dim, std=0.01)  # one half for each product

    def queries(self, past: Past) -> Tensor:
        basket = past.history(_LONGEST_BASKET if self.task.ties_together else 1).newest_instant()
        rows = self.previous.rows(self.tensor(basket.items))
        previous = embedding_bag(rows, self.previous.weight, self.tensor(basket.offsets[:-1]), mode="mean")
        return torch.cat([self.users(self.tensor(past.user)), previous], dim=1)

    def pair_vectors(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        queries = self.queries(pairs.past)
        items = self.items(pairs.items)
        return queries, items, queries.square().sum() + items.square().sum()

    def refresh(self, events: Events) -> None:
        self.users.weight.data[0] = self.users.weight.data[1:].mean(0)  # for unknown users

    def score_all(self, past: Past) -> Tensor:
        return by_code(self.queries(past) @ self.items.weight.T, past.n_items)
