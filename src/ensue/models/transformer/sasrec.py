"""SASRec (Kang and McAuley, ICDM 2018) with the softmax loss of SASRec+ (Klenitskiy and Vasilev, RecSys 2023).

It reads order and never the clock. Departures: whole histories are cut into windows, so that no target is dropped;
attention weights have no dropout; items have a bias; and items that cannot be offered are left out of the softmax.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.task import Task
from ensue.models.transformer.learner import SequenceLearner
from ensue.models.transformer.sequences import Tokens
from ensue.models.transformer.settings import SequenceSettings
from ensue.nn.attention import Packing
from ensue.nn.transformer import Transformer


class SASRec(SequenceLearner):
    name = "sasrec"
    settings_type = SequenceSettings

    def __init__(self, settings: SequenceSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.positions = nn.Parameter(torch.randn(settings.max_length, settings.dim) * 0.02)
        sizes = settings.dim, settings.layers, settings.heads, settings.feed_forward
        self.transformer = Transformer(*sizes, settings.dropout, gated=False, distances=0, gaps=False)

    def context(self, tokens: Tokens, ahead: bool) -> tuple[Tensor, Packing]:
        place = np.arange(len(tokens)) - tokens.offsets[tokens.window]
        return self.positions.index_select(0, self.tensor(place)), Packing(self.tensor(tokens.offsets))
