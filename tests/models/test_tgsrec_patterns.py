"""Patterns planted in generated logs, which TGSRec finds only with the part that exists for them."""

import numpy as np

from ensue.data.clock import DAY, HOUR, MINUTE
from tests.logs import START, fit

SMALL = {"dim": 16, "time_dim": 16, "neighbours": 4, "epochs": 6, "batch_size": 128, "negatives": 16, "degree": False}
SMALL |= {"learning_rate": 0.02, "group_size": 8, "dropout": 0}


def result(rows, **changes):
    return fit("tgsrec", sorted(rows, key=lambda row: row[2]), SMALL | changes, repeats="allow")[0].results[0]


def test_the_time_of_return_decides_the_next_item():
    rng, rows = np.random.default_rng(0), []
    for user in range(60):
        time = START + int(rng.integers(DAY))
        while time < START + 100 * DAY:
            soon = rng.random() < 0.5
            time += int(rng.uniform(1, 2) * (10 * MINUTE if soon else 5 * DAY))
            rows.append((user, "snack" if soon else "meal", time))
    rows = [row for row in rows if row[2] < START + 100 * DAY]
    timed = result(rows)
    assert timed.metrics["mrr"] > 0.95
    assert not timed.caveats
    assert timed.ahead["mrr"] < 0.85
    assert result(rows, time_encoding="none").metrics["mrr"] < 0.85


def test_attention_picks_the_edge_of_the_last_minute_from_among_older_ones():
    """The last of three questions gets its answer. Equal weights see items and times, but not which go together."""
    rng, rows = np.random.default_rng(0), []
    for visit in range(300):
        topics, time = rng.permutation(3), START + 4 * visit * HOUR
        rows += [(visit % 2, f"question {topic}", time + step * HOUR) for step, topic in enumerate(topics)]
        rows.append((visit % 2, f"answer {topics[-1]}", time + 2 * HOUR + MINUTE))
    chosen = {"neighbours": 3, "id_dropout": 0, "epochs": 8, "batch_size": 64, "negatives": 8, "init_scale": 1}

    def first_places(aggregator):
        evaluation = result(rows, aggregator=aggregator, **chosen).evaluation
        return (evaluation.ranks[evaluation.targets.past.lengths % 4 == 3] == 1).mean()

    assert first_places("attention") > 0.85
    assert first_places("uniform") < 0.6


def test_a_fit_on_noise_says_that_its_best_items_tie():
    pairs = np.random.default_rng(0).integers([100, 50], size=(1500, 2))
    rows = [(user, item, START + number * HOUR) for number, (user, item) in enumerate(pairs)]
    trial, _ = fit("tgsrec", rows, {"epochs": 3, "learning_rate": 0.1, "dim": 8})
    assert [caveat.kind for caveat in trial.results[0].caveats] == ["tied scores"]


def test_items_unseen_in_training_are_raised_by_their_recent_neighbours():
    rng = np.random.default_rng(0)
    rows = [(rng.integers(200), f"story of day {hour // 24}", START + hour * HOUR) for hour in range(60 * 24)]
    assert result(rows).metrics["mrr"] > 0.8
    assert result(rows, layers=0).metrics["mrr"] < 0.4


def test_a_second_layer_carries_what_an_unseen_items_users_had_before():
    """Visitors show a taste, then join their taste's room of the day. Rooms are new, so only members describe them."""
    rng, rows = np.random.default_rng(0), []
    for visitor in range(600):
        taste, time = rng.integers(2), START + visitor * HOUR
        rows += [(visitor, f"taste {taste}", time), (visitor, f"room {taste} of day {visitor // 48}", time + MINUTE)]

    patient = {"epochs": 10, "learning_rate": 0.01, "group_size": 2, "id_dropout": 0.3, "init_scale": 1}

    def first_places(layers):
        evaluation = result(rows, layers=layers, **patient).evaluation
        return (evaluation.ranks[evaluation.targets.past.lengths == 1] == 1).mean()

    assert first_places(2) > 0.75
    assert first_places(1) < 0.65
