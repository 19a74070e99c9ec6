"""Catalogues from files, frames, live rows and the log's own columns."""

import json
from datetime import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ensue.data.clock import EARLIEST, LATEST
from ensue.data.ids import Ids
from ensue.errors import EnsueError
from ensue.io.catalogues import catalogue_of_rows, read_catalogue
from ensue.io.reading import ReadOptions, parse_time, read_log
from ensue.workflows.catalogues import with_catalogues
from tests.catalogues.support import Notes, cells, content, from_text, kinds

MARCH = parse_time("2024-03-05")
CSV = """sku,Name,brand,tags,price,Available From,embedding
007,"Tea, green",Acme,hot|leaf,4.5,2024-03-05,"[0.5, 1]"
8,,,,,,
9,Mug,Bolt,cup,12,2024-03-05T00:00:00Z,0.25 -1
"""
ROWS = [
    {"sku": "007", "Name": "Tea, green", "brand": "Acme", "tags": ["hot", "leaf"], "price": 4.5}
    | {"Available From": datetime(2024, 3, 5), "embedding": [0.5, 1.0]},
    {"sku": "8"} | dict.fromkeys(["Name", "brand", "tags", "price", "Available From", "embedding"]),
    {"sku": "9", "Name": "Mug", "brand": "Bolt", "tags": ["cup"], "price": 12.0}
    | {"Available From": datetime(2024, 3, 5), "embedding": [0.25, -1.0]},
]
EXPECTED = {
    "Name": ("text", ["Tea, green", None, "Mug"]),
    "brand": ("category", ["Acme", None, "Bolt"]),
    "tags": ("tags", [("hot", "leaf"), None, ("cup",)]),
    "price": ("number", [4.5, None, 12]),
    "available_from": ("time", [MARCH, None, MARCH]),
    "embedding": ("vector", [[0.5, 1], None, [0.25, -1]]),
}


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "pandas", "polars", "arrow", "rows", "mapping"])
def test_every_kind_from_every_format(tmp_path, form):
    (tmp_path / "csv").write_text(CSV)
    (tmp_path / "jsonl").write_text("\n".join(json.dumps(row, default=str) for row in ROWS))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "parquet")
    in_memory = {
        "pandas": pd.DataFrame(ROWS),
        "polars": pl.DataFrame(ROWS),
        "arrow": pa.Table.from_pylist(ROWS),
        "rows": ROWS,
        "mapping": {row["sku"]: {name: row[name] for name in list(row)[1:]} for row in ROWS},
    }
    catalogue = read_catalogue(in_memory.get(form, tmp_path / form))
    assert catalogue.ids.texts == ["007", "8", "9"]
    assert {name: (kind, cells(catalogue, name)) for name, kind in kinds(catalogue).items()} == EXPECTED
    assert catalogue.titles() == {"007": "Tea, green", "9": "Mug"}


@pytest.mark.parametrize(
    ("name", "values", "kind", "first"),
    [
        ("cost", ["$1,299.50", "NA", "3"], "number", 1299.5),
        ("cost", ["1.299,50 €", "5,04", "3"], "number", 1299.5),
        ("cost", ["1,250", "5,04", "3,5"], "number", 1.25),
        ("cost", ["1\u00a0234,5", "\uff11\uff12", "3"], "number", 1234.5),
        ("zip", ["94043", "10001", "94043"], "category", "94043"),
        ("shelf", ["07", "12", "07"], "category", "07"),
        ("seller_id", ["5", "6", "5"], "category", "5"),
        ("organic", ["true", "false", "true"], "category", "true"),
        ("genres", ["Drama, War", "Drama", "War"], "tags", ("Drama", "War")),
        ("path", ["Hair|Gels, Creams", "Hair", "Skin"], "tags", ("Hair", "Gels, Creams")),
        ("path", ["['a b', 'c']", "[]", "['c' 'd']"], "tags", ("a b", "c")),
        ("path", ["[3, 17]", "[4]", "[3, 4, 5]"], "tags", ("3", "17")),
        ("description", ['["Soft.", "Warm."]', "[]", '["Red."]'], "text", "Soft. Warm."),
        ("note", ["[NEW] a fine hat", "a cap | a hat for all [sic]", "one more long note"], "text", "[NEW] a fine hat"),
        ("added", ["05/03/2024", "25/03/2024", ""], "time", MARCH),
        ("added", ["03/05/2024", "03/25/2024", "0000-00-00"], "time", MARCH),
    ],
)
def test_how_a_column_is_read(name, values, kind, first):
    catalogue = read_catalogue(pa.table({"id": ["a", "b", "c"], "title": ["A", "B", "C"], name: values}))
    assert (kinds(catalogue)[name], cells(catalogue, name)[0]) == (kind, first)


@pytest.mark.parametrize(
    "text",
    [
        "007|Léon, a film|01-Jan-1995||0|1\n2|Heat|01-Jan-1995||1|0\n".encode("cp1252"),
        "007::Léon, a film::Crime|Drama|War\n2::Heat::Crime|Drama|War\n",
        'price,Name,id\n1,"Léon, a film",007\n2,Heat,2\n3,,3\n',
        "Artikel;Bezeichnung\n007;Léon, a film\n2;Heat\n",
        'title,ref\n"Léon, a film",007\nHeat,2\n',
        '{"sku": "007", "title": "Léon, a film"}\n{"sku": 2, "title": "Heat"}\n',
    ],
)
def test_a_file_of_titles(tmp_path, text):
    assert from_text(tmp_path, text).titles() == {"007": "Léon, a film", "2": "Heat"}


def test_a_lone_column_is_not_always_titles(tmp_path):
    assert from_text(tmp_path, "item,price\na,1\nb,2\n").title is None
    assert from_text(tmp_path, "item,brand\na,Acme\nb,Bolt\n").title is None
    assert read_catalogue({1: "Heat", 2: None}).titles() == {"1": "Heat"}


def test_the_movielens_files(tmp_path):
    movies = from_text(tmp_path, "1::Up (2009)::Animation|Comedy\n2::Heat (1995)::Crime\n", "movies.dat")
    assert cells(movies, "genres") == [("Animation", "Comedy"), ("Crime",)]
    flags = "|".join("0101" + "0" * 15)
    older = from_text(tmp_path, f"1|Up|01-Jan-1995||http://x/1|{flags}\n2|Heat|||http://x/2|{flags}\n", "u.item")
    assert (cells(older, "genres")[0], older.titles()["2"]) == (("Action", "Animation"), "Heat")


def test_the_last_value_of_an_id_wins(tmp_path):
    notes = Notes()
    catalogue = from_text(tmp_path, "id,title,price\na,Old,1\nb,B,2\n,Lost,3\na,New,\n", callback=notes)
    assert (catalogue.titles(), cells(catalogue, "price")) == ({"a": "New", "b": "B"}, [1, 2])
    assert "in 'title', the last is used" in notes.text and "for want of an id: 1" in notes.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,vector\na,0.1 0.2\nb,0.1 0.2 0.3\nc,0.5 0.5\n", "data row 2: .* has length 3, but .* length 2"),
        ("id,available_from,available_until\na,,\nb,2024-03-05,2024-03-04\n", "data row 2: available_until .* before"),
        ("id,title,available_from\na,A,soon\n", "data row 1: 'soon' in the column 'available_from'"),
        ("id,title,available_from\na,A,03/05/2024\n", "data row 1: .* Write it as 2024-03-05"),
        ("id,title\n", "no items"),
        ("title,brand,price\nA,B,1\n", "Rename the right one to 'item'"),
        (f"id,title\n{'x' * 600},A\n", "data row 1: the id .* longer than 512"),
    ],
)
def test_a_fault_is_named_with_its_row(tmp_path, text, message):
    with pytest.raises(EnsueError, match=message):
        from_text(tmp_path, text)


def test_a_column_of_numbers_with_a_word_in_it_is_kept_and_noted():
    notes, sizes = Notes(), [*map(str, range(30)), "XL"]
    catalogue = read_catalogue(pa.table({"id": range(31), "title": sizes, "size": sizes}), callback=notes)
    assert cells(catalogue, "size") == sizes and "data row 31: 'XL'" in notes.text


def test_availability_by_code(tmp_path):
    catalogue = from_text(tmp_path, "id,available_from,available_until\na,2024-03-05,9999-12-31\nb,,2024-03-05\n")
    attributes = catalogue.attributes(Ids(["b", "other", "a"]))
    assert attributes.available_from.tolist() == [EARLIEST, EARLIEST, MARCH]
    assert attributes.available_until.tolist() == [MARCH, LATEST + 1, parse_time("2189-12-31")]
    assert attributes.listed is None and attributes.vectors is None


def test_later_rows_take_the_earlier_kinds(tmp_path):
    earlier, notes = from_text(tmp_path, CSV), Notes()
    later = from_text(tmp_path, "sku,BRAND,tags,stock\n10,3,solo,5\n", like=earlier, callback=notes)
    assert content(later)[2] == {"brand": ["3"], "tags": [("solo",)], "stock": [5]}
    assert "'stock'" in notes.text
    with pytest.raises(EnsueError, match=r"data row 1: .* length 3"):
        from_text(tmp_path, "sku,embedding\n10,1 2 3\n", like=earlier)


def test_a_live_row_changes_only_its_own_fields(tmp_path):
    rows = [{"id": "007", "price": 5}, {"item": 9, "brand": None, "title": "Cup"}, {"sku": "007", "tags": "iced"}]
    assert content(catalogue_of_rows(rows, like=from_text(tmp_path, CSV)))[2] == {
        "price": [5, 12],
        "brand": ["Acme", None],
        "tags": [("iced",), ("cup",)],
        "Name": ["Tea, green", "Cup"],
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"price": 1}, "has no id"),
        ({"id": " "}, "is no id"),
        ({"id": ["a"]}, "is no id"),
        ({"id": "a", "price": "cheap"}, "is not a number"),
        ({"id": "a", "price": float("inf")}, "is not a number"),
        ({"id": "a", "embedding": [1, None]}, "finite numbers"),
        ({"id": "a", "embedding": [1e99, 1]}, "finite numbers"),
        ({"id": "a", "available_from": "2024-02-31"}, "not a clear time"),
        ({"id": "007", "available_until": "2020-01-01"}, "is before available_from"),
    ],
)
def test_a_bad_live_row_is_refused(tmp_path, row, message):
    with pytest.raises(EnsueError, match=f"Row 2.*{message}"):
        catalogue_of_rows([{"id": "fine"}, row], like=from_text(tmp_path, CSV))


def with_tables(folder, items=None, users=None, features=None):
    """A log of 3 items, whose ids are in `article_id`, with these catalogues."""
    log = "customer_id,article_id,time,brand,rating\nu,01,1700000001,Old,1\nu,02,1700000002,,2\n"
    log += "v,01,1700000003,Acme,3\nv,03,1700000004,Acme,4\nw,01,1700000005,,5\n"
    paths = {}
    for name, text in {"log": log, "items": items, "users": users}.items():
        if text:
            paths[name] = folder / f"{name}.csv"
            paths[name].write_text(text)
    source, notes = paths.pop("log"), Notes()
    return with_catalogues(read_log(source), source, ReadOptions(), notes, **paths, features=features), notes.text


def test_which_columns_are_features(tmp_path):
    items, users = "id,title,price\n01,A,1\n02,B,2\n03,C,3\n", "user,city,age\nu,Leeds,30\nv,York,40\nw,York,50\n"

    def chosen(features):
        log, _ = with_tables(tmp_path, items, users, features)
        return [log.catalogues[side].features for side in ("item", "user")]

    assert chosen(None) == [("title",), ("city",)]
    assert chosen("none") == [(), ()]
    assert chosen("Price, age,title") == [("price", "title"), ("age",)]
    assert "no column of --users" in with_tables(tmp_path, items, users, ["price"])[1]
    with pytest.raises(EnsueError, match="Did you mean 'price'"):
        chosen("prize")
    with pytest.raises(EnsueError, match="an id is no feature"):
        chosen("id")


@pytest.mark.parametrize("items", [None, "id,title\n03,C\n"])
def test_a_feature_from_the_log_is_the_last_value_given(tmp_path, items):
    catalogue = with_tables(tmp_path, items, features="brand")[0].catalogues["item"]
    brands = dict(zip(catalogue.ids.texts, cells(catalogue, "brand"), strict=True))
    assert (brands, catalogue.features) == ({"01": "Acme", "02": None, "03": "Acme"}, ("brand",))


@pytest.mark.parametrize(
    "price", ["1 234,5", "1\u202f234,50 €", "1'234.50", "CHF 1\u2019234.5", "1234.50 USD", "$1,234.5"]
)
def test_prices_as_shops_write_them(tmp_path, price):
    catalogue = from_text(tmp_path, f"item;price;weight\na;{price};1\nb;-2;2\n")
    assert cells(catalogue, "price") == [1234.5, -2]


def test_a_row_of_totals_is_no_item_unless_it_has_a_title_or_events(tmp_path):
    notes, text = Notes(), "item,title,price\na,Pan,1\nb,Pot,2\nTotal,,3\n"
    assert from_text(tmp_path, text, callback=notes).ids.texts == ["a", "b"]
    assert "'Total', was taken for a row of totals" in notes.text
    assert len(from_text(tmp_path, text, known=Ids(["Total"]))) == 3
    assert len(from_text(tmp_path, text.replace("Total,", "Total,Total Recall"))) == 3


def test_categories_and_tags_have_one_spelling_and_codes_keep_theirs(tmp_path):
    notes, text = Notes(), "item,category,tags,shop_id\na,PANS,Red|red,aB\nb,pans,red,Ab\nc,pans,blue,aB\n"
    catalogue = from_text(tmp_path, text, callback=notes)
    assert cells(catalogue, "category") == ["pans"] * 3
    assert cells(catalogue, "tags") == [("red",), ("red",), ("blue",)]
    assert cells(catalogue, "shop_id") == ["aB", "Ab", "aB"]
    assert "such as 'PANS' as 'pans'" in notes.text
    assert cells(catalogue_of_rows([{"item": "d", "category": "Pans"}], like=catalogue), "category") == ["pans"]
