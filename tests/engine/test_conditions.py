import numpy as np
import pytest

from ensue.data.ids import Ids
from ensue.errors import EnsueError
from ensue.io.catalogues import catalogue_of_rows
from ensue.ranking.columns import CodedCatalogue

ROWS = [
    {"item": "a", "price": 5, "brand": "O'Neil", "tags": ["x", "y"], "in stock": True, "added": "2024-01-01"},
    {"item": "b", "price": 20.5, "brand": "Acme", "tags": ["y"], "in stock": False, "added": "2024-06-01"},
    {"item": "c", "price": None, "brand": None, "tags": [], "in stock": True, "added": None},
]


def selected(condition):
    """Which of a, b, c and d meet it. d has no row."""
    mask = CodedCatalogue(catalogue_of_rows(ROWS, "item"), Ids("abcd"), "item").select(condition, "--filter").mask
    return "".join(np.array(list("abcd"))[mask])


@pytest.mark.parametrize(
    ("condition", "items"),
    [
        ("price<=5", "a"),
        ("PRICE > -1e3 and brand <> 'Acme'", "a"),
        ("not price = 5", "b"),
        ("price IN (5, '20.5')", "ab"),
        ("brand NOT IN ('Acme')", "a"),
        ("brand = 'O''Neil'", "a"),
        ("brand != 'Acme' OR brand IS NULL", "acd"),
        ("price = 5 OR price > 5 AND tags HAS 'z'", "a"),
        ("(price = 5 OR price > 5) AND NOT tags HAS 'x'", "b"),
        ("NOT tags HAS 'x'", "bc"),
        ('"in stock" = true', "ac"),
        ("added >= '2024-03-01' AND added < 'now'", "b"),
        ("brand = 'x''; DROP TABLE t --'", ""),
    ],
)
def test_what_a_condition_selects(condition, items):
    assert selected(condition) == items


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("price < 5 AND colour = 'red'", "character 15.*no column 'colour'"),
        ("price <", "at its end"),
        ("", "a column's name"),
        ("brand = Acme", "character 9.*single quotes"),
        ("brand = 'Acme", "never closed"),
        ("price < price", "single quotes"),
        ("length(brand) > 1", "character 7"),
        ("price IN (SELECT 1)", "character 11"),
        ("price = 1; price = 2", "character 10"),
        ("price < 'cheap'", "a number"),
        ("brand < 3", "holds text"),
        ("tags = 'x'", "HAS"),
        ("added > 'soon'", "a time"),
        ("(" * 5000, "20 deep"),
        ("NOT " * 2000 + "price = 1", "20 deep"),
        (" OR ".join(["price = 1"] * 51), "50 comparisons"),
        ("1" * 10_001, "10,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_points_at_the_place_and_lists_the_columns(condition, words):
    with pytest.raises(EnsueError, match=f"{words}.*The columns are: price \\(number\\), brand"):
        selected(condition)


def test_any_text_is_read_or_refused():
    rng = np.random.default_rng(0)
    words = ["price", "brand", "tags", "added", "(", ")", ",", "=", "<", "NOT", "IN", "HAS", "IS", "NULL", "OR"]
    words += ["1e999", "'a'", "'", '"', "true", "\0", "²"]
    for _ in range(300):
        try:
            assert set(selected(f"{rng.choice(words[:4])} " + " ".join(rng.choice(words, rng.integers(4))))) <= {
                *"abcd"
            }
        except EnsueError as error:
            assert str(error).startswith("Cannot read --filter")
