"""STAM's sizes, training settings and ablation switches."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ensue.models.settings import LearnerSettings, Span

_LONGEST_ATTENTION = 2048


class StamSettings(LearnerSettings):
    dim: int = Field(64, ge=1, le=4096)
    layers: int = Field(3, ge=0, le=16)  # hops; 0 is matrix factorisation
    max_length: int = Field(10, ge=1, le=1 << 30)  # the latest neighbours that each user and item keeps
    aggregator: Literal["stam", "mean", "degree", "attentive", "central"] = "stam"
    normalisation: Literal["row", "symmetric"] = "row"  # `degree` is always symmetric
    mode: Literal["propagate", "direct"] = "propagate"  # direct: one hop, the mean of the attention's outputs

    heads: int = Field(4, ge=1)
    hidden: int | None = Field(None, ge=1, le=4096)  # the width of all heads together; `dim` unless given
    positions: bool = True
    separate_positions: bool = False  # one position table for users' neighbours and one for items'
    block: Literal["residual", "plain"] = "residual"
    scale: Literal["hidden", "length"] = "hidden"  # logits are divided by the root of this size
    padding: Literal["masked", "repeat"] = "masked"  # repeat: copies of the latest neighbour fill the spare slots

    train_attention: bool = True
    hold: int = Field(8, ge=1)  # the most steps between two updates of the attention; 1 is exact
    # The probability that a target older than its user's kept neighbours is replaced by a kept one.
    recent_targets: float = Field(0.5, ge=0, le=1)
    negatives: int = Field(8, ge=1, le=1024)  # 1 is BPR, more is sampled softmax
    weight_decay: float = Field(1e-3, ge=0)  # on the embeddings of each batch
    batch_size: int = Field(8192, ge=1)
    epochs: int = Field(20, ge=1)
    learning_rate: float = Field(0.05, gt=0)

    presets = {
        "paper": {
            "dim": 64,
            "layers": 3,
            "heads": 4,
            "max_length": 200,
            "hold": 1,
            "negatives": 1,
            "weight_decay": 1e-5,
            "batch_size": 1024,
            "epochs": 300,
            "learning_rate": 0.001,
            "schedule": "constant",
            "patience": 50,
            "recent_targets": 0.0,
        },
        "small": {"dim": 32, "max_length": 20, "hold": 1, "negatives": 1, "recent_targets": 0.0, "batch_size": 1024},
    }
    space = {
        "max_length": (5, 10, 20, 50),
        "layers": (1, 2, 3, 4),
        "recent_targets": Span(0.0, 1.0),
        "negatives": (1, 4, 8, 16),
        "weight_decay": Span(1e-5, 1e-2, log=True),
        "learning_rate": Span(0.005, 0.1, log=True),
    }

    @property
    def width(self) -> int:
        return self.hidden or self.dim

    @property
    def symmetric(self) -> bool:
        return self.aggregator == "degree" or self.normalisation == "symmetric"

    @property
    def hops(self) -> int:
        return 1 if self.mode == "direct" else self.layers

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.aggregator != "stam":
            if self.mode == "direct":
                raise ValueError("mode=direct needs aggregator=stam; for one hop of another aggregator set layers=1")
        elif self.width % self.heads:
            raise ValueError(f"heads={self.heads} must divide {'hidden' if self.hidden else 'dim'}={self.width}")
        elif self.max_length > _LONGEST_ATTENTION:
            raise ValueError(f"aggregator=stam takes a max_length up to {_LONGEST_ATTENTION}; the others take any")
        return self
