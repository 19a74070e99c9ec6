"""The transformer that turns a list of partners into a macro vector and one micro state for each step."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensue.models.reseq.packing import Packed
from ensue.models.reseq.settings import ReSeqSettings
from ensue.nn.dropout import Dropout
from ensue.nn.precision import mixed_precision

STD = 0.02
_EPSILON = 1e-12
_BFLOAT16_DIM = 64  # narrower layers lose more to casts than they gain


def visible(real: Tensor, unidirectional: bool) -> Tensor:
    """[histories, queries or 1, keys]. Under the unidirectional mask CLS sees every step, and no step sees CLS."""
    if not unidirectional:
        return real[:, None]
    steps = torch.arange(real.shape[1], device=real.device)
    return real[:, None] & ((steps[:, None] == 0) | ((steps > 0) & (steps <= steps[:, None])))


class Layer(nn.Module):
    """A post-norm transformer layer."""

    def __init__(self, settings: ReSeqSettings) -> None:
        super().__init__()
        dim, self.heads = settings.dim, settings.heads
        self.project, self.mix = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.widen, self.narrow = nn.Linear(dim, settings.expansion * dim), nn.Linear(settings.expansion * dim, dim)
        self.attention_norm, self.output_norm = nn.LayerNorm(dim, _EPSILON), nn.LayerNorm(dim, _EPSILON)
        self.dropout, self.attention_dropout = Dropout(settings.dropout), Dropout(settings.attention_dropout)
        for linear in (self.project, self.mix, self.widen, self.narrow):
            nn.init.normal_(linear.weight, std=STD)
            nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor, packed: Packed, masks: list[Tensor], only_cls: bool) -> Tensor:
        """[tokens, dim], or with `only_cls` [histories, dim] in bucket order."""
        buckets = packed.buckets(self.project(x).unflatten(1, (3, self.heads, -1)))
        read = [self._attend(*bucket, only_cls) for bucket in zip(buckets, masks, strict=True)]
        if only_cls:
            x = x.index_select(0, packed.heads)
        read.append(read[0].new_zeros(len(x) - sum(map(len, read)), x.shape[1]))
        x = self.attention_norm(x + self.dropout(self.mix(torch.cat(read))))
        return self.output_norm(x + self.dropout(self.narrow(functional.gelu(self.widen(x)))))

    def _attend(self, projected: Tensor, mask: Tensor, only_cls: bool) -> Tensor:
        with mixed_precision(projected.device, False):
            query, key, value = (part.transpose(1, 2).float() for part in projected.unbind(2))
            if only_cls:
                query, mask = query[:, :, :1], mask[:, :, :1]
            if self.training and self.attention_dropout.rate:
                logits = torch.add(mask, query @ key.mT, alpha=query.shape[-1] ** -0.5)
                read = self.attention_dropout(logits.softmax(-1)) @ value
            else:
                read = functional.scaled_dot_product_attention(query, key, value, mask)
        return read.transpose(1, 2).to(projected.dtype).flatten(2).flatten(0, 1)


class Encoder(nn.Module):
    def __init__(self, settings: ReSeqSettings, factors: int, unidirectional: bool) -> None:
        super().__init__()
        self.unidirectional = unidirectional
        self.cls = nn.Parameter(torch.randn(factors) * STD)
        self.positions = nn.Parameter(torch.randn(settings.max_length + 1, settings.dim) * STD)
        self.norm, self.dropout = nn.LayerNorm(settings.dim, _EPSILON), Dropout(settings.dropout)
        layers = [Layer(settings) for _ in range(settings.layers)]
        self.layers = nn.ModuleList(layers)
        if settings.objective == "softmax":
            # Products of normalised vectors start in the tens, which a short run would spend its steps on undoing.
            nn.init.constant_(layers[-1].output_norm.weight, settings.dim**-0.5)

    def forward(self, factors: Tensor, basis: nn.Module, packed: Packed, micro: bool) -> tuple[Tensor, Tensor | None]:
        """Macro vectors [histories, dim] and, if `micro`, states [tokens, dim], from the partners' factor rows."""
        masks = [torch.where(visible(real, self.unidirectional), 0.0, -torch.inf)[:, None] for real in packed.real]
        factors = factors.index_copy(0, packed.heads, self.cls.expand(len(packed.heads), -1))
        wide = factors.is_cuda or self.positions.shape[1] >= _BFLOAT16_DIM
        with mixed_precision(factors.device, self.training and wide):
            x = basis(factors)
            x = self.dropout(self.norm(x + self.positions.index_select(0, packed.positions).to(x.dtype)))
            for layer in self.layers:
                x = layer(x, packed, masks, not micro and layer is self.layers[-1])
        x = x.float()
        return (x.index_select(0, packed.heads[packed.places]), x) if micro else (x[packed.places], None)
