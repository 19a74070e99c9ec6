import numpy as np
import pandas as pd
import pytest

from ensue.io.reading import ReadOptions, read_log
from tests.io.reading_support import read, refusal

LOG = "user;item;time;event;stars\nu;a;1;view;4\nu;a;2;Buy;4,5\nv;b;3;buy;\nv;c;4;;1\nw;c;5;buy;NA\n"


def test_types_are_sorted_and_blind_to_letter_case(tmp_path):
    log = read(tmp_path, LOG, type="event")
    assert (log.types, log.fields["type"].tolist(), log.skipped) == (("buy", "view"), [1, 0, 0, 0], {"blank type": 1})
    assert log.fields["type"].dtype == np.int16
    assert read(tmp_path, LOG).fields == {}


def test_a_blank_value_keeps_its_event(tmp_path):
    values = read(tmp_path, LOG, value=5).fields["value"]
    np.testing.assert_array_equal(values, np.float32([4, 4.5, np.nan, 1, np.nan]), strict=True)


def test_typed_columns_give_types_and_values():
    frame = pd.DataFrame({"user": "u", "item": "a", "time": [1, 2], "kind": [3, 1], "price": [0.1, np.nan]})
    log = read_log(frame, ReadOptions(type="kind", value="price"))
    assert log.types == ("1", "3")
    np.testing.assert_array_equal(log.fields["value"], np.float32([0.1, np.nan]))


@pytest.mark.parametrize("value", ["good", "inf", "1e60", "1,234", "1.234", "4 5"])
def test_a_value_that_is_no_number_is_refused(tmp_path, value):
    message = refusal(tmp_path, f"{LOG}w;d;6;buy;{value}\n", value="stars")
    assert f"data row 6: the value '{value}'" in message and "'4,5'" in message


def test_too_many_types_are_refused(tmp_path):
    content = "user,item,time\n" + "".join(f"u,i{number},1\n" for number in range(101))
    assert "more than 100 event types" in refusal(tmp_path, content, type="item")


@pytest.mark.parametrize("spelt", ["1,234.5", "1.234,5", "1\N{NO-BREAK SPACE}234,50 €", "$1234.5"])
def test_values_as_spreadsheets_write_them(tmp_path, spelt):
    log = read(tmp_path, f"user;item;time;price\nu;a;1;{spelt}\nu;b;2;3\n", value="price", where="price > 1234")
    assert log.fields["value"].tolist() == [1234.5]
