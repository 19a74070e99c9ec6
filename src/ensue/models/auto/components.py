"""The retrievers and features that a fit starts from. To add one, write its class and name it here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar
from urllib.parse import quote

from torch import nn

from ensue.errors import EnsueError
from ensue.features.activity import LatestActivity, Popularity, Trend, TypeTrend
from ensue.features.base import Feature, missing
from ensue.features.baskets import CartRequest, SimilarBaskets
from ensue.features.catalogue import Affinity, GroupTrend, Similarity
from ensue.features.history import Approached, OwnEvents, Repeats, Request
from ensue.models.auto.features import BasketCosines, OtherSide, PartScore, Ratings, TempoScore, TransitionScore
from ensue.models.auto.retrievers import BasketItems, PartItems, TempoItems, TransitionItems, TrendingItems
from ensue.retrieval.base import Component, Retriever, Setup
from ensue.retrieval.catalogue import GroupLeaders, SimilarItems
from ensue.retrieval.history import Approaches, Favourites, LatestItems

C = TypeVar("C", bound=Component)

RETRIEVERS: list[type[Retriever]] = [
    TempoItems,
    TransitionItems,
    TrendingItems,
    PartItems,
    BasketItems,
    LatestItems,
    Favourites,
    Approaches,
    SimilarItems,
    GroupLeaders,
]
FEATURES: list[type[Feature]] = [
    Request,
    CartRequest,
    TempoScore,
    TransitionScore,
    PartScore,
    Trend,
    Popularity,
    LatestActivity,
    Repeats,
    Approached,
    OtherSide,
    OwnEvents,
    TypeTrend,
    Ratings,
    Similarity,
    Affinity,
    GroupTrend,
    BasketCosines,
    SimilarBaskets,
]


def offered(kinds: Sequence[type[C]], setup: Setup, rankers: Iterable[str]) -> dict[str, C]:
    """By name, those that apply and serve one of the rankers."""
    found: dict[str, C] = {}
    for kind in kinds:
        for each in kind.instances(setup) if set(kind.rankers) & set(rankers) else ():
            if found.setdefault(each.name, each) is not each:
                raise EnsueError(f"{kind.__name__} reuses the name '{each.name}'. Give it one of its own.")
    return found


def named(components: Mapping[str, C], names: Iterable[str], kind: str) -> list[C]:
    try:
        return [components[name] for name in names]
    except KeyError as error:
        raise missing(kind, error.args[0]) from None


def as_module(components: Iterable[Component]) -> nn.ModuleDict:
    """Their state, under their names. A name may hold users' text, and torch takes no dot in a key."""
    return nn.ModuleDict({f"[{quote(each.name, safe=' ').replace('.', '%2E')}]": each for each in components})
