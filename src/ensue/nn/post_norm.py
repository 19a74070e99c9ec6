"""The original, post-norm transformer block, which ReSeq and TGCL4SR were published with."""

from collections.abc import Callable

from torch import Tensor, nn

from ensue.nn.dropout import Dropout


class PostNormBlock(nn.Module):
    """The caller does the attention itself, on `project(x)`, because masks and layouts differ between models."""

    def __init__(
        self, dim: int, hidden: int, dropout: float, activation: Callable[[Tensor], Tensor], epsilon: float = 1e-5
    ) -> None:
        super().__init__()
        self.project = nn.Linear(dim, 3 * dim)  # queries, keys and values
        self.mix = nn.Linear(dim, dim)
        self.widen = nn.Linear(dim, hidden)
        self.narrow = nn.Linear(hidden, dim)
        self.attention_norm = nn.LayerNorm(dim, epsilon)
        self.output_norm = nn.LayerNorm(dim, epsilon)
        self.activation = activation
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, attended: Tensor) -> Tensor:
        """[rows, dim] from the block's input and the joined heads of its attention."""
        x = self.attention_norm(x + self.dropout(self.mix(attended)))
        fed_forward = self.narrow(self.activation(self.widen(x)))
        return self.output_norm(x + self.dropout(fed_forward))
