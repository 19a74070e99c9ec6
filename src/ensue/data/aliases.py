"""Visitors who logged in. Until then, a visitor is a user under the visitor's own id.

The events of a visit with a login are the user's. So are the visitor's earlier ones, unless another user has logged in
there before: a shared device joins nobody.
"""

from collections.abc import Callable, Mapping

import numpy as np

from ensue.data.arrays import changes
from ensue.data.clock import MINUTE
from ensue.data.ids import UNKNOWN, Ids

VISIT_GAP = 30 * MINUTE  # a longer pause ends a visit
Login = tuple[int, str]  # when, and who
Aliases = Mapping[str, tuple[Login, ...]]  # by visitor, oldest first. Where there was one user, the last login says all


def aliases_of(visitor: np.ndarray, user: np.ndarray, time: np.ndarray, visitors: Ids, users: Ids) -> Aliases:
    """From the rows that name both a visitor and a user, as codes."""
    order = np.lexsort((time, visitor))
    visitor, user, time = visitor[order], user[order], time[order]
    is_shared = np.bincount(visitor[changes(visitor, user)]) > 1
    kept = is_shared[visitor] | np.roll(changes(visitor), -1)
    logins: dict[str, list[Login]] = {}
    for text, when, who in zip(
        visitors.decode(visitor[kept]), time[kept].tolist(), users.decode(user[kept]), strict=True
    ):
        logins.setdefault(text, []).append((when, who))
    return {text: tuple(each) for text, each in logins.items()}


def joined_aliases(earlier: Aliases, later: Aliases) -> Aliases:
    if not later:
        return earlier
    joined = {**earlier, **later}
    for visitor in earlier.keys() & later.keys():
        logins = tuple(sorted({*earlier[visitor], *later[visitor]}))
        joined[visitor] = logins if len({user for _, user in logins}) > 1 else logins[-1:]
    return joined


def aliases_where(aliases: Aliases, stays: Callable[[str, int, str], bool]) -> Aliases:
    """The logins for whose visitor, time and user `stays` holds."""
    kept = {visitor: tuple(each for each in logins if stays(visitor, *each)) for visitor, logins in aliases.items()}
    return {visitor: logins for visitor, logins in kept.items() if logins}


def attributed(user: np.ndarray, time: np.ndarray, users: Ids, aliases: Aliases) -> tuple[np.ndarray, Ids]:
    """Whose each event is, given the logins, and `users` with any further ones at their end."""
    visitors = [text for text in users.texts if text in aliases] if aliases else []
    if not visitors:
        return user, users
    codes = users.encode(visitors)
    logins = [login for text in visitors for login in aliases[text]]
    names = Ids()
    rows = np.flatnonzero(np.isin(user, codes))
    # Logins and events stand in one table, in which a login comes before the events of its instant.
    visitor = np.append(codes.repeat([len(aliases[text]) for text in visitors]), user[rows])
    when = np.append([moment for moment, _ in logins], time[rows])
    owner = np.append(names.add(name for _, name in logins), np.full(len(rows), UNKNOWN))
    order = np.lexsort((when, visitor))
    owner[order] = _owners(visitor[order], when[order], owner[order])

    owner = owner[len(logins) :]
    moved = owner != UNKNOWN
    users = Ids(users.texts, users.integer and names.whole())
    user = user.copy()
    user[rows[moved]] = users.add(names.decode(owner[moved]))
    return user, users


def _owners(visitor: np.ndarray, time: np.ndarray, login: np.ndarray) -> np.ndarray:
    """For rows in order of visitor and time, whose they are, or UNKNOWN. `login` is UNKNOWN for an anonymous event."""
    places = np.flatnonzero(login != UNKNOWN)
    visit = np.cumsum(changes(visitor) | (np.diff(time, prepend=time[0]) > VISIT_GAP))
    # The logins of a visitor's first user, up to that of another.
    turn = np.cumsum(changes(visitor[places], login[places]))
    is_first_user = turn == np.maximum.accumulate(turn * changes(visitor[places]))

    following = np.searchsorted(places, np.arange(len(login)))
    before = places.take(following - 1, mode="clip")
    after = places.take(following, mode="clip")
    logs_in_later = (following < len(places)) & (visitor[after] == visitor) & is_first_user.take(following, mode="clip")
    owner = np.where((visit[after] == visit) | logs_in_later, login[after], UNKNOWN)
    return np.where(visit[before] == visit, login[before], owner)
