"""TGCL4SR: a Transformer over items and gaps, joined with item vectors from a temporal transition graph.

Zhang et al., "Temporal Graph Contrastive Learning for Sequential Recommendation", AAAI 2024. In the paper's order:
`graph` (the graph and its two augmentations), `convolution` (TiTConv and GraphSAGE), `losses` (contrast and MMD),
`sequence` (encoder and read-out) and `model`. docs/papers.md lists the departures.
"""

from ensue.models.papers.tgcl4sr.model import TGCL4SR
from ensue.models.papers.tgcl4sr.settings import TGCL4SRSettings

__all__ = ["TGCL4SR", "TGCL4SRSettings"]
