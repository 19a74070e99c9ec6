"""The retrievers and features that a fit starts from. To add one, write its class and name it here."""

from collections.abc import Iterable, Mapping
from typing import TypeVar
from urllib.parse import quote

from torch import nn

from ensue.errors import EnsueError
from ensue.features.activity import LatestActivity, Popularity, Trend, TypeTrend
from ensue.features.base import Feature, missing
from ensue.features.baskets import CartRequest, SimilarBaskets
from ensue.features.catalogue import Affinity, GroupTrend, SharedWords, Similarity
from ensue.features.context import ContextTrend, RequestContext
from ensue.features.graph import Neighbours, TimedTransitions, UnionPatterns
from ensue.features.history import Approached, OwnEvents, Repeats, Request
from ensue.features.impressions import ClickRate, Exposure, Fatigue
from ensue.features.profiles import Profiles, ProfileSimilarity
from ensue.features.replies import Answers, MarketAnswers, OwnAnswers, SequenceMatch, SharedContacts
from ensue.features.spectrum import Audience, Propagation
from ensue.features.surge import Surge
from ensue.models.auto.features import BasketCosines, OtherSide, PartScore, Ratings, TempoScore, TransitionScore
from ensue.models.auto.refusals import Refusals
from ensue.models.auto.retrievers import BasketItems, PartItems, TempoItems, TransitionItems, TrendingItems
from ensue.models.registry import ADDED_TO_AUTO
from ensue.retrieval.base import Component, Retriever, Setup
from ensue.retrieval.catalogue import GroupLeaders, SimilarItems
from ensue.retrieval.graph import NeighbourItems, TimedTransitionItems, UnionItems
from ensue.retrieval.history import Approaches, Favourites, LatestItems
from ensue.retrieval.people import ActivePeople, FriendsOfFriends

C = TypeVar("C", bound=Component)

IDEAS = ("TGCL4SR", "TGSRec", "STAM", "Caser", "ReSeq")  # the trials that hold each paper's idea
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
    TimedTransitionItems,
    NeighbourItems,
    UnionItems,
    ActivePeople,
    FriendsOfFriends,
]
FEATURES: list[type[Feature]] = [
    Request,
    CartRequest,
    TempoScore,
    TransitionScore,
    PartScore,
    Trend,
    Surge,
    Popularity,
    LatestActivity,
    Repeats,
    Approached,
    OtherSide,
    OwnEvents,
    TypeTrend,
    Ratings,
    Similarity,
    SharedWords,
    Affinity,
    GroupTrend,
    BasketCosines,
    SimilarBaskets,
    Refusals,
    RequestContext,
    ContextTrend,
    ClickRate,
    Exposure,
    Fatigue,
    TimedTransitions,
    Neighbours,
    Propagation,
    UnionPatterns,
    Audience,
    Answers,
    OwnAnswers,
    MarketAnswers,
    SharedContacts,
    SequenceMatch,
    Profiles,
    ProfileSimilarity,
]


def offered(base: type[C], setup: Setup, rankers: Iterable[str]) -> dict[str, C]:
    """By name, the retrievers or the features that apply and serve one of the rankers."""
    found: dict[str, C] = {}
    for kind in (*RETRIEVERS, *FEATURES, *ADDED_TO_AUTO):
        if not issubclass(kind, base) or set(kind.rankers).isdisjoint(rankers):
            continue
        for each in kind.instances(setup):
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
