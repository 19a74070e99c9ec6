"""The transformer that turns a list of partners into a macro vector and one micro state for each step."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensue.models.papers.reseq.packing import Packed
from ensue.models.papers.reseq.settings import ReSeqSettings
from ensue.nn.dropout import Dropout
from ensue.nn.post_norm import PostNormBlock
from ensue.nn.precision import mixed_precision

STD = 0.02
_EPSILON = 1e-12
_BFLOAT16_DIM = 64  # narrower layers lose more to casts than they gain


def visible(real: Tensor, unidirectional: bool) -> Tensor:
    """[histories, queries or 1, keys]. Under the unidirectional mask CLS sees every step, and no step sees CLS."""
    if not unidirectional:
        return real[:, None]
    keys = torch.arange(real.shape[1], device=real.device)
    queries = keys[:, None]
    allowed = (queries == 0) | ((keys > 0) & (keys <= queries))
    # Padding sees itself, since it has no other key in an empty history, and a softmax over no key is NaN.
    return (real[:, None] & allowed) | (keys == queries)


class Layer(PostNormBlock):
    """A block with attention over buckets of padded histories. Each bucket has an additive mask."""

    def __init__(self, settings: ReSeqSettings) -> None:
        super().__init__(settings.dim, settings.expansion * settings.dim, settings.dropout, functional.gelu, _EPSILON)
        self.heads = settings.heads
        self.attention_dropout = Dropout(settings.attention_dropout)
        for linear in (self.project, self.mix, self.widen, self.narrow):
            nn.init.normal_(linear.weight, std=STD if settings.init == "paper" else linear.in_features**-0.5)
            nn.init.zeros_(linear.bias)

    def attend(self, x: Tensor, packed: Packed, masks: list[Tensor]) -> Tensor:
        """[tokens, dim]: the attention's output for every token."""
        buckets = packed.buckets(self.project(x).unflatten(1, (3, self.heads, -1)))
        parts = []
        with mixed_precision(x.device, False):
            for projected, mask in zip(buckets, masks, strict=True):
                query, key, value = (part.transpose(1, 2).float() for part in projected.unbind(2))
                if self.training and self.attention_dropout.rate:
                    logits = torch.add(mask, query @ key.mT, alpha=query.shape[-1] ** -0.5)
                    attended = self.attention_dropout(logits.softmax(-1)) @ value
                else:
                    attended = functional.scaled_dot_product_attention(query, key, value, mask)
                parts.append(attended.transpose(1, 2).to(projected.dtype).flatten(2).flatten(0, 1))
        filler = parts[0].new_zeros(len(x) - sum(map(len, parts)), x.shape[1])
        return torch.cat([*parts, filler])

    def attend_from_cls(self, x: Tensor, packed: Packed, masks: list[Tensor]) -> Tensor:
        """[histories, dim] in bucket order: the output for CLS alone.

        With one query, the key and value maps can be applied once for each history, and not once for each token.
        """
        with mixed_precision(x.device, False):
            to_query, to_key, to_value = self.project.weight.unflatten(0, (3, self.heads, -1))
            query_bias, _, value_bias = self.project.bias.view(3, self.heads, -1)
            x = x.float()
            query = torch.einsum("nd,hkd->nhk", x.index_select(0, packed.cls_tokens), to_query) + query_bias
            folded = torch.einsum("nhk,hkd->nhd", query * query.shape[-1] ** -0.5, to_key)
            by_bucket = folded.split([len(mask) for mask in masks])
            pooled, weight_sums = [], []
            for tokens, queries, mask in zip(packed.buckets(x), by_bucket, masks, strict=True):
                weights = self.attention_dropout((queries @ tokens.mT + mask[:, :, 0]).softmax(-1))
                pooled.append(weights @ tokens)
                weight_sums.append(weights.sum(2, keepdim=True))
            attended = torch.einsum("nhd,hkd->nhk", torch.cat(pooled), to_value) + torch.cat(weight_sums) * value_bias
        return attended.flatten(1)


class Encoder(nn.Module):
    def __init__(self, settings: ReSeqSettings, factors: int, unidirectional: bool) -> None:
        super().__init__()
        self.unidirectional = unidirectional
        self.cls = nn.Parameter(torch.randn(factors) * STD * settings.table_scale)
        self.positions = nn.Parameter(torch.randn(settings.max_length + 1, settings.dim) * STD)
        self.norm = nn.LayerNorm(settings.dim, _EPSILON)
        self.dropout = Dropout(settings.dropout)
        layers = [Layer(settings) for _ in range(settings.layers)]
        self.layers = nn.ModuleList(layers)
        if settings.init == "scaled":
            # Products of normalised vectors start in the tens, which a short run would spend its steps on undoing.
            nn.init.constant_(layers[-1].output_norm.weight, settings.dim**-0.5)

    def forward(self, factors: Tensor, basis: nn.Module, packed: Packed, micro: bool) -> tuple[Tensor, Tensor | None]:
        """Macro vectors [histories, dim] and, if `micro`, states [tokens, dim], from the partners' factor rows."""
        masks = [torch.where(visible(real, self.unidirectional), 0.0, -torch.inf)[:, None] for real in packed.real]
        factors = factors.index_copy(0, packed.cls_tokens, self.cls.expand(len(packed.cls_tokens), -1))
        wide = factors.is_cuda or self.positions.shape[1] >= _BFLOAT16_DIM
        with mixed_precision(factors.device, self.training and wide):
            x = basis(factors)
            x = x + self.positions.index_select(0, packed.positions).to(x.dtype)
            x = self.dropout(self.norm(x))
            for layer in self.layers:
                assert isinstance(layer, Layer)
                if micro or layer is not self.layers[-1]:
                    x = layer(x, layer.attend(x, packed, masks))
                else:
                    x = layer(x.index_select(0, packed.cls_tokens).float(), layer.attend_from_cls(x, packed, masks))
        x = x.float()
        if micro:
            return x.index_select(0, packed.cls_tokens[packed.places]), x
        return x[packed.places], None
