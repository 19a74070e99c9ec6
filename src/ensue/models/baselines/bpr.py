"""Matrix factorisation by Bayesian personalised ranking (Rendle et al., UAI 2009).

Ours: a user's events since the fit are folded in, so that new users and live events count. Others get the mean user.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ensue.models import Events, IdTable, Pairs, PairwiseLearner, PairwiseSettings, Past, Task, by_code


class BPRSettings(PairwiseSettings):
    fold_in: bool = True


class BPR(PairwiseLearner):
    name = "bpr"
    settings_type = BPRSettings

    def __init__(self, settings: BPRSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.users = IdTable("user", task.n_users, settings.dim, std=0.01)
        self.items = IdTable("item", task.n_items, settings.dim, std=0.01)
        self.fitted_events = IdTable("user", task.n_users, 1, std=0).requires_grad_(False)

    def pair_vectors(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        users = self.tensor(pairs.past.user)
        squares = self.squares(self.users, users) + self.squares(self.items, pairs.items)
        return self.users.weight.index_select(0, self.users.rows(users)), self.items.weight, squares

    def refresh(self, events: Events) -> None:
        self.users.weight.data[0] = self.users.weight.data[1:].mean(0)
        self.fitted_events.weight.data[1 : 1 + events.n_users, 0] = self.tensor(events.by_user.degrees)

    def score_all(self, past: Past) -> Tensor:
        users = self.users(self.tensor(past.user))
        if self.settings.fold_in:
            users = self._folded_in(users, past)
        return by_code(users @ self.items.weight.T, past.n_items)

    def _folded_in(self, users: Tensor, past: Past) -> Tensor:
        """A mean over the history: a fitted event stands for the user's vector, and a later one for its item's."""
        fitted = self.fitted_events(self.tensor(past.user)).detach()
        history = past.history()
        later_counts = history.lengths - fitted[:, 0].cpu().numpy()
        later = history.where(history.steps_back < later_counts[history.rows])
        rows = self.items.rows(self.tensor(later.items))
        sums = embedding_bag(rows, self.items.weight, self.tensor(later.offsets[:-1]), mode="sum")
        weights = torch.clamp(fitted, min=1)
        return (weights * users + sums) / (weights + self.tensor(later.lengths)[:, None])
