"""FPMC (Rendle, Freudenthaler and Schmidt-Thieme, "Factorizing Personalized Markov Chains", WWW 2010).

The previous basket is the user's last event, or all events of that instant when ties go together.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ensue.models import Events, Histories, IdTable, Pairs, PairwiseLearner, PairwiseSettings, Past, Task, by_code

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
        basket = self._basket(past)
        rows = self.previous.rows(self.tensor(basket.items))
        previous = embedding_bag(rows, self.previous.weight, self.tensor(basket.offsets[:-1]), mode="mean")
        users = self.users.weight.index_select(0, self.users.rows(self.tensor(past.user)))
        return torch.cat([users, previous], dim=1)

    def _basket(self, past: Past) -> Histories:
        return past.history(_LONGEST_BASKET).newest_instant() if self.task.ties_together else past.history(1)

    def pair_vectors(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        squares = self.squares(self.users, self.tensor(pairs.past.user)) + self.squares(self.items, pairs.items)
        squares = squares + self.squares(self.previous, self.tensor(self._basket(pairs.past).items))
        return self.queries(pairs.past), self.items.weight, squares

    def refresh(self, events: Events) -> None:
        self.users.weight.data[0] = self.users.weight.data[1:].mean(0)  # for unknown users

    def score_all(self, past: Past) -> Tensor:
        return by_code(self.queries(past) @ self.items.weight.T, past.n_items)
