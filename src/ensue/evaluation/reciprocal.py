"""What a log of one-way actions must hold, and its catalogue where both columns name the same people."""

from dataclasses import replace

import numpy as np

from ensue.data.actions import FirstContacts
from ensue.data.catalogue import Catalogue
from ensue.data.clock import LONGEST, parse_duration
from ensue.data.events import SIDES, Side
from ensue.data.log import Log
from ensue.data.task import ACTOR, Feedback
from ensue.errors import EnsueError, mention
from ensue.evaluation.protocol import Protocol

_USUAL_WAIT = "7d"


def with_replies(feedback: Feedback, log: Log, protocol: Protocol) -> Feedback:
    """Refuses a log that cannot hold a reply."""
    if not protocol.reciprocal:
        if ACTOR in log.fields:
            raise EnsueError(
                f"{mention('--actor-col')} makes each row one party's action. "
                f"Add {mention('--reciprocal', True)}, or leave it out."
            )
        return feedback
    if not protocol.same_population and ACTOR not in log.fields:
        raise EnsueError(
            f"With {mention('--reciprocal', True)} this log cannot hold a reply, "
            "since every row is then an action of its user. "
            f"If both columns name the same people, add {mention('--same-population', True)}. "
            "Otherwise name the column that says "
            f"who acted, with {mention('--actor-col')}."
        )
    if protocol.same_population and set(log.users.texts).isdisjoint(log.items.texts) and ACTOR not in log.fields:
        raise EnsueError(
            f"With {mention('--reciprocal', True)} this log cannot hold a reply, "
            "since no id stands in both columns. Spell each "
            "person's id alike in both, "
            f"or leave out {mention('--same-population', True)} and say who acted with {mention('--actor-col')}."
        )
    if not log.clock and protocol.reply_within:
        raise EnsueError(
            f"{mention('--reply-within')} is a length of time, so it cannot go with {mention('--time-col', 'none')}."
        )
    within = parse_duration(protocol.reply_within or _USUAL_WAIT, mention("--reply-within")) if log.clock else LONGEST
    return replace(feedback, reply_within=within, has_actors=not protocol.same_population)


def describe_replies(contacts: list[FirstContacts], protocol: Protocol, end: int) -> str:
    """A note on the first contacts of all sides. Refuses a log in which none is answered."""
    within = f" within {protocol.reply_within}" if protocol.reply_within else ""
    total = sum(map(len, contacts))
    accepted = sum(np.count_nonzero(each.accepted) for each in contacts)
    refused = sum(np.count_nonzero(each.answered_at <= end) for each in contacts) - accepted
    undecided = sum(np.count_nonzero(each.decided_at > end) for each in contacts)
    if not accepted:
        found = f"only {refused:,} refusals" if refused else "no replies"
        raise EnsueError(
            f"The log has {found}: none of its {total:,} first contacts got a positive answer{within}. Check that "
            f"the export has both parties' actions, or raise {mention('--reply-within')}. "
            "If each row is a finished match, "
            f"leave out {mention('--reciprocal', True)}."
        )
    return (
        f"Of {total:,} first contacts, {accepted:,} got a positive answer{within} and {refused:,} a refusal; "
        f"{total - accepted - refused - undecided:,} got no answer in time, and {undecided:,} are undecided."
    )


def one_catalogue(catalogues: dict[Side, Catalogue]) -> dict[Side, Catalogue]:
    """One population has one table of profiles, whichever flag gave it."""
    if not catalogues:
        return catalogues
    first, *others = catalogues.values()
    if any(list(each.columns) != list(first.columns) or each.ids.texts != first.ids.texts for each in others):
        raise EnsueError(
            f"With {mention('--reciprocal', True)} and {mention('--same-population', True)} everyone has one "
            f"profile, but {mention('--users')} and {mention('--items')} differ. "
            f"Join them into one table, and give it with {mention('--users')}."
        )
    return dict.fromkeys(SIDES, first)


def resolved_wait(protocol: Protocol, log: Log) -> Protocol:
    """With the default of --reply-within written out, so that results state it."""
    if protocol.reciprocal and log.clock and not protocol.reply_within:
        return replace(protocol, reply_within=_USUAL_WAIT)
    return protocol
