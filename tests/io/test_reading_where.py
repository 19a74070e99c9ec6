import pytest

from tests.io.reading_support import read, refusal

LOG = """user;item;time;Quantity;Unit Price;event;paid
1;007;1;10.0;4,6;buy;true
2;7;2;9;5;view;false
9007199254740993;070;3;-1;12;buy;true
9007199254740992;8;4;;n/a;it's;false
"""


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("Quantity > 0", ["007", "7"]),
        ("quantity > 9 -- bulk", ["007"]),
        ("event = 'buy' AND NOT abs(Quantity) BETWEEN 5 AND 20", ["070"]),
        ('"Unit Price" = 5', ["7"]),
        ("Quantity > unit_price", ["007", "7"]),
        ("item = '007'", ["007"]),
        ("item LIKE '0%'", ["007", "070"]),
        ("item IN (7, 8)", ["007", "7", "8"]),
        ("user = 9007199254740993", ["070"]),
        ("Quantity IS NULL OR event = 'it''s'", ["8"]),
        ("paid", ["007", "070"]),
        ("paid = false", ["7", "8"]),
    ],
)
def test_where_keeps_rows_and_counts_the_rest(tmp_path, where, kept):
    log = read(tmp_path, LOG, where=where)
    assert log.items.decode(log.item) == kept
    assert log.skipped == {"left out by --where": 4 - len(kept)}


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("Quantty > 0", "Did you mean 'Quantity'"),
        ("event = buy", "single quotes"),
        ("event > 0", "data row 1"),
        ("Quantity >", "not a condition"),
        ("", "not a condition"),
        ("true; SELECT 1", "not a condition"),
        ("true) OR (true", "not a condition"),
        ("true ORDER BY 1", "not a condition"),
        ("item IN (SELECT '7')", "one row"),
        ("random() < 0.5", "hash("),
        ("event", "cannot be applied"),
        ("Quantity > 99", "Every row"),
    ],
)
def test_refused_conditions(tmp_path, where, words):
    message = refusal(tmp_path, LOG, where=where)
    assert words in message and "--where" in message


def test_the_present_stands_still_while_a_log_is_read(tmp_path):
    content = "user,item,time\n" + "".join(f"u{n},i{n},{n + 1}\n" for n in range(1000))
    log = read(tmp_path, content, where="time <= 1 + epoch_us(now()) % 1000")
    assert len(log.user) == len(log.item) == len(log.time) == 1000 - sum(log.skipped.values())
