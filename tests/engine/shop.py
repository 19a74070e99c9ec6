"""A small typed shop with a catalogue, and rules as plain Python to check lists against."""

import numpy as np
import pandas as pd

START = 1_700_000_000
CATEGORIES = ("tea", "coffee", "cups", "spoons")
# Each condition, and what it means for a row of `catalogue`.
CONDITIONS = {
    "price < 12": lambda row: row["price"] is not None and row["price"] < 12,
    "NOT price < 12": lambda row: row["price"] is not None and row["price"] >= 12,
    "category IN ('tea', 'cups') OR price IS NULL": lambda row: row["category"] in ("tea", "cups") or not row["price"],
    "tags HAS 'red' AND category != 'tea'": lambda row: "red" in row["tags"] and row["category"] != "tea",
    "tags NOT HAS 'big'": lambda row: "big" not in row["tags"],
}


def catalogue(count):
    """Rows for the items i0, i1 and so on."""
    return [
        {
            "item": f"i{number}",
            "title": f"{CATEGORIES[number % 4]} of kind{number // 4 % 5}",
            "category": CATEGORIES[number % 4],
            "price": None if number % 7 == 0 else 1 + number * 13 % 20,
            "tags": [tag for tag, step in (("red", 2), ("big", 3), ("new", 5)) if number % step == 1],
        }
        for number in range(count)
    ]


def events(users=50, items=60, visits=6, seed=0):
    """Each user keeps to one category, and views what they then often buy."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        for time in START + np.sort(rng.integers(60 * 86_400, size=visits)):
            for step, kind in enumerate(rng.zipf(1.3, size=2) % (items // 4)):
                item, viewed = f"i{4 * kind + user % 4}", int(time) + 300 * step
                rows.append((f"u{user}", item, viewed, "view", None))
                if rng.random() < 0.6:
                    rows.append((f"u{user}", item, viewed + 120, "buy", float(rng.integers(2, 6))))
    return pd.DataFrame(rows, columns=["user", "item", "time", "event", "stars"]).sort_values("time")


def random_rules(rng, items, users):
    def some(values, count):
        return rng.choice(list(values), count, replace=False).tolist()

    choices = {
        "only": some(items, len(items) * 3 // 4),
        "filter": some(CONDITIONS, 1)[0],
        "exclude": some(items, 3) if rng.random() < 0.5 else {user: some(items, 5) for user in users},
        "max_repeats": int(rng.integers(3)),
        "boost": dict(zip(some(CONDITIONS, 2), some((0.01, 1.5, 1000.0), 2), strict=True)),
        "max_per": {column: int(rng.integers(1, 4)) for column in some(("category", "tags", "price"), 2)},
    }
    return {name: value for name, value in choices.items() if rng.random() < 0.45}


def ruled(scores, user, owned, rows, rules, in_logs):
    """What the rules before a cap leave of `scores`, which go by item, best first."""
    excluded = rules.get("exclude", ())
    excluded = excluded.get(user, ()) if isinstance(excluded, dict) else excluded
    meets = CONDITIONS.get(rules.get("filter"), bool)
    items = [item for item in scores if item in rules.get("only", scores) and meets(rows[item])]
    items = [item for item in items if item not in excluded]
    surplus = [item for item in items if item in owned][rules.get("max_repeats", len(items)) :]
    boosted = {item: scores[item] for item in items if item not in surplus}
    for condition, factor in rules.get("boost", {}).items():
        for item in (item for item in boosted if CONDITIONS[condition](rows[item])):
            boosted[item] = boosted[item] + np.log(factor) if in_logs else boosted[item] * factor
    return dict(sorted(boosted.items(), key=lambda pair: -pair[1]))


def values_of(row, columns):
    cells = {column: row[column] if column == "tags" else [row[column]] for column in columns}
    return [(column, value) for column, values in cells.items() for value in values if value is not None]
