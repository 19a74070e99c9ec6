"""Three papers' ideas as walks over the live graph. Nothing is stored, so items that came after the fit count too."""

from typing import ClassVar

import numpy as np

from ensue.data.clock import DAY, HOUR
from ensue.retrieval.base import NEXT, Batch, Retriever
from ensue.retrieval.walks import Vote, Walk


class WalkItems(Retriever):
    walk: ClassVar[Walk]
    rankers = (NEXT,)

    def retrieve(self, batch: Batch) -> np.ndarray:
        return self.walk.votes_for(batch).best


class NeighbourItems(WalkItems):
    """The temporal collaborative signal: what the people with the most similar histories have taken lately."""

    name = "neighbours"
    trial = "TGSRec"
    walk = Walk(
        users_of_seed=(100,) * 30,
        seed_fade=0.95,
        neighbours=120,
        reach=40,
        votes={
            "any": Vote(behind=1, power=0),
            "ahead": Vote(power=0.7),
            "near": Vote(behind=1, power=0.7, fade=0.8),
            "2h": Vote(behind=1, power=0, age=2 * HOUR),
            "2d": Vote(behind=1, power=0, age=2 * DAY),
            "30d": Vote(behind=1, power=0, age=30 * DAY),
        },
    )


class TimedTransitionItems(WalkItems):
    """A transition graph that knows time: what stands near the latest items in others' histories, by gap and age."""

    name = "timed transitions"
    trial = "TGCL4SR"
    walk = Walk(
        users_of_seed=(200, 80, 60, 40, 40),
        reach=8,
        votes={
            "next": Vote(power=3, fade=0),
            "next, 2h": Vote(power=3, fade=0.1, age=2 * HOUR),
            "ahead in a visit": Vote(gap="visit", fade=0.6),
            "behind in a visit": Vote(ahead=0, behind=1, gap="visit", fade=0.6),
            "ahead later": Vote(power=0.5, gap="later", fade=0.8),
            "2h": Vote(behind=0.3, fade=0.6, age=2 * HOUR),
            "2d": Vote(behind=0.3, fade=0.6, age=2 * DAY),
            "60d": Vote(behind=0.3, fade=0.6, age=60 * DAY),
        },
    )


class UnionItems(WalkItems):
    """Union-level patterns: the same, among people who took several of the latest items close together."""

    name = "union patterns"
    trial = "Caser"
    walk = Walk(
        users_of_seed=(150, 50),
        reach=6,
        companions=4,
        votes={
            "ahead": Vote(fade=0.5),
            "near": Vote(behind=1, power=0.5),
            "2d": Vote(behind=0.3, fade=0.5, age=2 * DAY),
        },
    )
