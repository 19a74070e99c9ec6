"""EASE (Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", WWW 2019)."""

import torch
from pydantic import Field
from torch import Tensor, nn

from ensue.models import (
    EnsueError,
    Events,
    Model,
    Past,
    Settings,
    Task,
    history_matrix,
    mention,
    require_memory,
    user_item_matrix,
)

_BYTES_PER_PAIR = 20  # five float32 tables: the Gram matrix, its factor, the result, and two that a search keeps


class EaseSettings(Settings):
    regularisation: float = Field(250.0, gt=0)  # the paper's lambda

    space = {"regularisation": (50.0, 250.0, 1000.0)}
    search_is_quick = False


class Ease(Model):
    """A ridge regression of each item on all the others, in closed form. Time grows with the cube of the catalogue."""

    name = "ease"
    settings_type = EaseSettings
    log_scores = False
    weights: Tensor  # [items, items]: what having the row's item adds to the column's score

    def __init__(self, settings: EaseSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.register_buffer("weights", torch.zeros(0, 0))

    def refresh(self, events: Events) -> None:
        remedy = (
            f"It weighs every pair of the {events.n_items:,} items. "
            f"Use itemknn, or keep fewer items with {mention('--where')}."
        )
        require_memory(self.name, _BYTES_PER_PAIR * events.n_items**2, remedy)
        matrix = user_item_matrix(events)
        gram = torch.from_numpy((matrix.T.tocsr() @ matrix).toarray())
        gram.diagonal().add_(self.settings.regularisation)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            raise EnsueError(f"ease cannot solve this log at regularisation={self.settings.regularisation}. Raise it.")
        inverse = torch.cholesky_inverse(factor)
        self.weights = inverse.div_(-inverse.diagonal()).fill_diagonal_(0).contiguous()

    def score_all(self, past: Past) -> Tensor:
        size = len(self.weights)
        scores = torch.from_numpy(history_matrix(past, size) @ self.weights.cpu().numpy())
        return nn.functional.pad(scores, (0, past.n_items - size))
