from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue import limits
from ensue.core.corpus import Corpus
from ensue.core.ordering import ordered_events, row_order
from ensue.errors import EnsueError
from tests.logs import make_log

ROWS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz"), st.integers(0, 2)), min_size=1, max_size=20)


def corpus_of(log, together=False):
    events = ordered_events(log, row_order(log, together))
    return Corpus(events, log.users, log.items, clock=log.clock, ties_together=together).knowing(log)


def rows_of(corpus):
    events = corpus.events
    return list(zip(corpus.users.decode(events.user), corpus.items.decode(events.item), events.time, strict=True))


@given(ROWS, ROWS, st.booleans())
def test_extending_is_the_union_of_multisets(first, second, together):
    corpus = corpus_of(make_log(first), together)
    longer, added = corpus.extended(make_log(second))
    assert Counter(rows_of(longer)) == Counter(first) | Counter(second)
    assert len(added) == len(longer.events) - len(first)
    assert sorted(order := list(zip(longer.events.time, longer.events.sequence, strict=True))) == order
    assert len(longer.extended(make_log(second))[1]) == 0
    assert Counter(rows_of(corpus)) == Counter(first)


@given(ROWS)
def test_an_erased_id_leaves_no_events_and_no_keys(pairs):
    log = replace(make_log([(*row[:2], time) for time, row in enumerate([*pairs, ("d", "x")])]), clock=False)
    corpus, _ = corpus_of(log).without("user", ["a"])
    erased = [text == "a" for text in log.users.decode(log.user)]
    assert "a" not in corpus.users.texts and len(corpus.events) == len(corpus.event_keys) == erased.count(False)
    assert corpus.is_new(log).tolist() == erased


def test_the_limit_on_events_holds_for_updates(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EVENTS", 1)
    with pytest.raises(EnsueError, match="at most 1 events"):
        corpus_of(make_log([("a", "x", 1)])).extended(make_log([("a", "x", 2)]))
