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
            nn.init.normal_(linear.weight, std=STD if settings.init == "paper" else linear.in_features**-0.5)
            nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor, packed: Packed, masks: list[Tensor], only_cls: bool) -> Tensor:
        """[tokens, dim], or with `only_cls` [histories, dim] in bucket order."""
        x, read = self._read_by_cls(x, packed, masks) if only_cls else (x, self._read_by_all(x, packed, masks))
        x = self.attention_norm(x + self.dropout(self.mix(read)))
        return self.output_norm(x + self.dropout(self.narrow(functional.gelu(self.widen(x)))))

    def _read_by_all(self, x: Tensor, packed: Packed, masks: list[Tensor]) -> Tensor:
        buckets, parts = packed.buckets(self.project(x).unflatten(1, (3, self.heads, -1))), []
        with mixed_precision(x.device, False):
            for projected, mask in zip(buckets, masks, strict=True):
                query, key, value = (part.transpose(1, 2).float() for part in projected.unbind(2))
                if self.training and self.attention_dropout.rate:
                    logits = torch.add(mask, query @ key.mT, alpha=query.shape[-1] ** -0.5)
                    read = self.attention_dropout(logits.softmax(-1)) @ value
                else:
                    read = functional.scaled_dot_product_attention(query, key, value, mask)
                parts.append(read.transpose(1, 2).to(projected.dtype).flatten(2).flatten(0, 1))
        return torch.cat([*parts, parts[0].new_zeros(len(x) - sum(map(len, parts)), x.shape[1])])

    def _read_by_cls(self, x: Tensor, packed: Packed, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        """CLS and what it reads. With one query, the key and value maps apply once a history, not once a token."""
        with mixed_precision(x.device, False):
            to_query, to_key, to_value = self.project.weight.unflatten(0, (3, self.heads, -1))
            query_bias, _, value_bias = self.project.bias.view(3, self.heads, -1)
            x, pooled, totals = x.float(), [], []
            cls = x.index_select(0, packed.heads)
            query = torch.einsum("nd,hkd->nhk", cls, to_query) + query_bias
            probes = torch.einsum("nhk,hkd->nhd", query * query.shape[-1] ** -0.5, to_key)
            for tokens, probe, mask in zip(packed.buckets(x), probes.split([*map(len, masks)]), masks, strict=True):
                weights = self.attention_dropout((probe @ tokens.mT + mask[:, :, 0]).softmax(-1))
                pooled.append(weights @ tokens)
                totals.append(weights.sum(2, keepdim=True))
            read = torch.einsum("nhd,hkd->nhk", torch.cat(pooled), to_value) + torch.cat(totals) * value_bias
        return cls, read.flatten(1)


class Encoder(nn.Module):
    def __init__(self, settings: ReSeqSettings, factors: int, unidirectional: bool) -> None:
        super().__init__()
        self.unidirectional = unidirectional
        self.cls = nn.Parameter(torch.randn(factors) * STD)
        self.positions = nn.Parameter(torch.randn(settings.max_length + 1, settings.dim) * STD)
        self.norm, self.dropout = nn.LayerNorm(settings.dim, _EPSILON), Dropout(settings.dropout)
        layers = [Layer(settings) for _ in range(settings.layers)]
        self.layers = nn.ModuleList(layers)
        if settings.init == "scaled":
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
