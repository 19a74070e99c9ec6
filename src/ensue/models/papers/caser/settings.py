"""Caser's settings. The paper's symbols stand beside them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ensue.models.settings import LearnerSettings, Span

Activation = Literal["relu", "tanh", "sigmoid", "identity"]


class CaserSettings(LearnerSettings):
    dim: int = Field(50, ge=1, le=1024)  # d
    max_length: int = Field(5, ge=1, le=32)  # L; the horizontal filters cost its cube
    targets: int = Field(3, ge=1, le=32)  # T
    horizontal_filters: int = Field(16, ge=1, le=256)  # n_h, for each height
    vertical_filters: int = Field(4, ge=1, le=256)  # n_v
    conv_activation: Activation = "relu"  # phi_c
    dense_activation: Activation = "relu"  # phi_a
    use_user: bool = True
    use_horizontal: bool = True
    use_vertical: bool = True
    dropout: float = Field(0.5, ge=0, lt=1)
    loss: Literal["paper", "torch", "softmax"] = "paper"
    negatives: int = Field(3, ge=1, le=256)  # for each target under `paper`, for each window under `torch`
    partial_windows: bool = True  # also train on the padded windows at both ends of a history
    weight_decay: float = Field(1e-6, ge=0)  # L2, added to the gradient
    batch_size: int = Field(1024, ge=1, le=1 << 16)  # windows

    presets = {
        "paper": {
            "dim": 50,
            "max_length": 5,
            "targets": 3,
            "horizontal_filters": 16,
            "vertical_filters": 4,
            "dropout": 0.5,
            "loss": "paper",
            "partial_windows": False,
            "weight_decay": 1e-6,
            "batch_size": 512,
            "learning_rate": 0.001,
            "schedule": "constant",
            "epochs": 50,
        }
    }
    space = {
        "dim": (30, 50, 100),
        "max_length": (2, 3, 5, 9),
        "targets": (1, 2, 3),
        "horizontal_filters": (4, 16, 32),
        "vertical_filters": (1, 4, 8),
        "loss": ("paper", "torch", "softmax"),
        "dropout": Span(0.0, 0.6),
        "weight_decay": Span(1e-7, 1e-4, log=True),
        "learning_rate": Span(0.002, 0.03, log=True),
    }

    @model_validator(mode="after")
    def _has_a_component(self) -> Self:
        if not (self.use_user or self.use_horizontal or self.use_vertical):
            raise ValueError("keep at least one of use_user, use_horizontal and use_vertical on")
        return self
