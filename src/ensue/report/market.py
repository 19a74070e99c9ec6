"""Who was left out when the market's lists were made."""

from dataclasses import dataclass

import numpy as np

from ensue.data.events import Side
from ensue.evaluation.market import known_before_test, matches_in_test
from ensue.evaluation.splits import Split


@dataclass(frozen=True)
class Newcomers:
    """People whose first event is a test event. They got no list and were on none."""

    count: dict[Side, int]
    among: dict[Side, int]  # everyone with a match in the test
    matches: int  # the pairs that include one of them, which no list could cover
    all_matches: int


def newcomers_of(split: Split) -> Newcomers:
    known = known_before_test(split)
    tested = matches_in_test(split)
    users, items = np.unique([tested.user, tested.item], axis=1)
    new_user, new_item = ~np.isin(users, known["user"]), ~np.isin(items, known["item"])
    return Newcomers(
        count={"user": len(np.unique(users[new_user])), "item": len(np.unique(items[new_item]))},
        among={"user": len(np.unique(users)), "item": len(np.unique(items))},
        matches=int((new_user | new_item).sum()),
        all_matches=len(users),
    )
