"""Catalogues as shops and public data sets export them. Advice is tested by following it."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest

from ensue import Recommender
from ensue.data.ids import Ids
from ensue.io.catalogues.numbers import number_readings
from ensue.io.reading import ReadOptions, parse_time
from tests.catalogues.support import Notes, cells, content, from_text, kinds
from tests.commands import HEADER, ensue, lists, refused, write_csv

N = range(30)
SKUS = [f"S{100 + n}" for n in N]
TITLES = [f"Stool number {n}" for n in N]
BRANDS = [("Norda", "Vell", "Kito")[n % 3] for n in N]
GENRES = [[("Pizza", "Bars", "Cafes")[(n + step) % 3] for step in (0, 1)] for n in N]
PIZZAS = [sku for sku, genres in zip(SKUS, GENRES, strict=True) if "Pizza" in genres]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(header, rows, name="items.csv"):
    return write_csv(Path(name), rows, header.split(","))


def fit(ids, items, *flags, column="item"):
    """The notes of a fit to a log of these ids."""
    rows = [(f"u{step % 20}", ids[step * 7 % len(ids)], 1708421220 + 600 * step) for step in range(240)]
    return fit_to(write_csv(Path("log.csv"), rows, (HEADER[0], column, HEADER[2])), items, *flags)


def fit_to(log, items, *flags):
    return ensue("fit", log, "--items", items, "--model", "popular", "--split", "none", *flags).err


def offered(condition=None):
    """Titles by id."""
    rule = ["--filter", condition] if condition else []
    return {row["item"]: row.get("title") for row in lists("model.ensue", "--user", "nobody", "-k", 100, *rule).rows}


def shopify():
    rows = []
    for n in N:
        rows.append((f"stool-{n}", TITLES[n], BRANDS[n], "wood, home", "S", f"F{n}-S", 10 + n, f"https://x/{n}.jpg"))
        rows.append((f"stool-{n}", "", "", "", "L", f"F{n}-L", 50 + n, ""))
        rows.append((f"stool-{n}", "", "", "", "", "", "", f"https://x/{n}b.jpg"))
    return table("Handle,Title,Vendor,Tags,Option1 Value,Variant SKU,Variant Price,Image Src", rows)


def test_variants_and_images_are_one_product():
    notes = fit([f"stool-{n}" for n in N], shopify(), column="product")
    assert "read from 'Handle'" in notes and "'Variant Price', 'Image Src', the first variant's is used" in notes
    assert sorted(offered().values()) == sorted(TITLES)
    assert len(offered("Vendor = 'Norda' AND \"Option1 Value\" HAS 'S'")) == 10


def test_a_variant_with_its_own_id_has_its_products_title_and_its_own_price():
    fit([f"F{n}-{size}" for n in N for size in "SL"], shopify(), column="sku")
    assert offered("Vendor = 'Norda' AND \"Variant Price\" >= 50") == {f"F{n}-L": TITLES[n] for n in N[::3]}


def test_a_variant_takes_no_number_from_another(tmp_path):
    catalogue = from_text(tmp_path, "Handle,Title,SKU,Reduced\ntee,Tee,s,15\ntee,,l,\n")
    assert (catalogue.titles(), cells(catalogue, "Reduced")) == ({"s": "Tee", "l": "Tee"}, [15, None])


@pytest.mark.parametrize("cell", [r"Gels\, Creams, Hair", "'Gels, Creams', 'Hair'"])
def test_an_escaped_comma_stays_in_its_tag(tmp_path, cell):
    assert cells(from_text(tmp_path, f"item;title;tags\na;A;{cell}\n"), "tags") == [("Gels, Creams", "Hair")]


def test_a_word_among_prices_can_be_named_as_a_blank():
    items = table("item,title,price", [(SKUS[n], TITLES[n], n or "variable") for n in N])
    assert re.search("'variable' .* --null", fit(SKUS, items))
    fit(SKUS, items, "--null", "variable")
    assert list(offered("price < 2")) == ["S101"]


def test_a_variation_takes_the_categories_of_the_parent_that_it_names(tmp_path):
    text = 'ID,SKU,Name,Categories,Parent\n1,h,Hood,"Warm, Sale",\n2,h-r,Red hood,,h\n3,,Cap,Hats,\n4,,Red cap,,id:3\n'
    catalogue = from_text(tmp_path, text, known=Ids("24"))
    assert cells(catalogue, "Categories") == [("Warm", "Sale")] * 2 + [("Hats",)] * 2


def test_rows_without_id_and_title_add_tags_to_the_product_above():
    rows = [row for n in N for row in [(SKUS[n], TITLES[n], n, GENRES[n][0]), ("", "", "", GENRES[n][1])]]
    names = [f"[{sku}] {title}" for sku, title in zip(SKUS, TITLES, strict=True)]
    fit(names, table("Internal Reference,Name,Sales Price,Product Tags", [*rows, ("", "", 435, "")]))
    assert sorted(offered('"Product Tags" HAS \'Pizza\' AND "Sales Price" < 30')) == [
        name for name in names if name[1:5] in PIZZAS
    ]


def test_differing_values_are_tags_only_where_the_column_can_hold_them(tmp_path):
    text = "item,genre\n" + "".join(f"{SKUS[n]},{genre}\n" for n in N for genre in GENRES[n])
    assert cells(from_text(tmp_path, text), "genre")[0] == ("Pizza", "Bars")
    earlier = from_text(tmp_path, "item,genre\na,Pizza\nb,Cafes\nb,Bars\n")
    assert cells(earlier, "genre") == ["Pizza", "Bars"]
    assert cells(from_text(tmp_path, text, like=earlier), "genre")[0] == "Bars"


def test_an_untitled_product_takes_nothing_from_one_with_its_price(tmp_path):
    assert from_text(tmp_path, "item,title,price\na,Pan,1\nb,Pot,2\nc,,2\n").titles() == {"a": "Pan", "b": "Pot"}


@pytest.mark.parametrize("header", ["id,value,feature", "id,meta_value,meta_key"])
def test_a_feature_a_row(header):
    rows = [(SKUS[n], genre, "genre") for n in N for genre in GENRES[n]]
    rows += [(SKUS[n], value, name) for n in N for name, value in [("title", TITLES[n]), ("price", n)]]
    fit(SKUS, table(header, rows))
    assert sorted(offered("genre HAS 'Pizza'")) == PIZZAS
    assert offered("price < 1") == {"S100": TITLES[0]}


def test_the_column_that_matches_best_is_chosen_and_another_can_be():
    rows = [(101 + n, 95 + n, TITLES[n]) for n in N]
    ids = [101 + n for n in N]
    notes = fit(ids, table("ID,SKU,Name", rows), column="product_id")
    assert "'ID', which holds 30" in notes and "'SKU' holds 24" in notes and "rename it to 'item'" in notes
    assert offered()["101"] == TITLES[0]
    fit(ids, table("ID,item,Name", rows), column="product_id")
    assert offered()["101"] == TITLES[6]


@pytest.mark.parametrize("text", ["item,stock\n8,1\n9,2\n", "rank,sku\n1,3\n2,4\n3,5\n4,6\n5,7\n6,9\n7,8\n"])
def test_numbers_that_match_by_chance_are_no_ids(tmp_path, text):
    assert from_text(tmp_path, text, key="product", known=Ids("1234567")).key in ("item", "sku")


def test_a_better_column_of_the_log_is_named():
    log, items = Path("reviews.jsonl"), Path("meta.jsonl")
    reviews = [{"user_id": n % 20, "asin": f"{'PPC'[n % 3]}{n % 30}", "parent_asin": f"P{n % 30}"} for n in range(240)]
    log.write_text("\n".join(json.dumps(row | {"time": 1708421220 + n}) for n, row in enumerate(reviews)))
    items.write_text("\n".join(json.dumps({"title": TITLES[n], "parent_asin": f"P{n}"}) for n in N))
    advice = re.search(r"20 of the log's 30.*'asin'.* give (.*)\.", fit_to(log, items))[1]
    assert "matched" not in fit_to(log, items, *shlex.split(advice))
    assert sorted(offered().values()) == sorted(TITLES)


@pytest.mark.parametrize("share", [1, 30])
@pytest.mark.parametrize("respelt", [lambda text: text.lstrip("0"), str.lower, "'{}".format])
def test_ids_are_read_as_the_log_spells_them(respelt, share):
    ids = [f"0{n}A" for n in range(10, 40)]
    items = table("SKU,Name,Stock", [(respelt(ids[n]) if n < share else ids[n], TITLES[n], f"'{n - 5}") for n in N])
    assert re.search(f"take the log's spelling, .*: {share}\\.", fit(ids, items))
    ensue("update", "model.ensue", "--items", items)
    assert offered() == dict(zip(ids, TITLES, strict=True))
    assert len(offered("Stock > 0")) == 24


def test_spellings_that_tell_ids_apart_are_kept_and_named():
    notes = fit(["aB", "Ab", "cd", "ef"], table("item,title", [("aB", "A"), ("Ab", "B"), ("CD", "C"), ("ef", "E")]))
    assert "such as 'CD' for 'cd'" in notes and not offered()["cd"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("a", "A", ""), ("x", "X", "b"), ("c", "C", "")], "Its column 'ref' holds 1 of the others"),
        ([("a", "A", ""), ("4.00638E+12", "B", ""), ("c", "C", "")], "shortened ids"),
        ([("a", "A", "")], "no row for ids such as 'b'"),
    ],
)
def test_a_remainder_gets_its_cause(rows, cause):
    assert cause in fit(["a", "b", "c"], table("item,title,ref", rows))


@pytest.mark.parametrize(("name", "separator"), [("categories", ", "), ("cuisine", ","), ("class:token_seq", " ")])
def test_lists_are_tags(name, separator):
    fit(SKUS, table(f"item,title:token_seq,{name}", zip(SKUS, TITLES, map(separator.join, GENRES), strict=True)))
    assert sorted(offered(f"{name.partition(':')[0]} HAS 'Pizza'")) == PIZZAS
    assert offered()["S100"] == TITLES[0]


def test_a_value_reads_as_a_rule_would_type_it(tmp_path):
    assert cells(from_text(tmp_path, "item,brand\na,Cafe\u0301\u00a0Nord\n"), "brand") == ["Caf\u00e9 Nord"]


def test_a_comma_within_a_name_parts_no_tags(tmp_path):
    rows = "".join(f"{n};A;{('Portland, OR', 'Salem, OR', 'Reno, NV')[n % 3]}\n" for n in N)
    assert kinds(from_text(tmp_path, f"item;title;place\n{rows}"))["place"] == "category"


@pytest.mark.parametrize("name", ["news.tsv", "articles.tsv"])
def test_without_a_header_the_titles_are_the_headlines(tmp_path, name):
    text = "".join(f"{SKUS[n]}\tnews\t{BRANDS[n]}\t{TITLES[n]}\tOn stool {n}.\thttps://x/{n}\t[]\t[]\n" for n in N)
    assert list(from_text(tmp_path, text, name).titles().values()) == TITLES


def test_money_is_read_back_however_it_is_written():
    rng = random.Random(0)
    for _ in range(500):
        cents = rng.randrange(-(10**4), 10 ** rng.randint(2, 10))
        group, mark = rng.choice([",.", ".,", " ,", "\u202f,", "'.", ("", ","), ("", ".")])
        amount = f"{cents / 100:,.2f}".translate({ord(","): group, ord("."): mark})
        text = rng.choice(["{}", "{} zł", "R$ {}", "{}€", "US${}", "{} Kč", "kr. {}", "{} SEK", "{}円"]).format(amount)
        assert number_readings(text) == {mark: cents / 100}, text


@pytest.mark.parametrize("text", ["K1", "PEN100", "5 kg", "1,2,3", "1.2.3", "12 34", "1e999", "$", "-", "2024-03-05"])
def test_what_is_no_number(text):
    assert not number_readings(text)


def test_a_mark_follows_its_column_and_then_its_file(tmp_path):
    catalogue = from_text(tmp_path, "item;price;sold;weight\na;1.250;1.250;1.250\nb;2,5;1.000.000;0.5\n")
    assert [cells(catalogue, name)[0] for name in catalogue.columns] == [1250, 1250, 1.25]
    assert cells(from_text(tmp_path, "item;price;stock\na;1.249,99;1.000\nb;3;7\n"), "stock") == [1000, 7]


@pytest.mark.parametrize(("mark", "value"), [(".", 1.25), (",", 1250)])
def test_a_mark_in_doubt_is_not_guessed(tmp_path, mark, value):
    notes, text = Notes(), "item;stock\na;1.250\nb;7\n"
    assert cells(from_text(tmp_path, text, callback=notes), "stock") == ["1.250", "7"]
    assert f"--decimal {mark}" in notes.text
    assert content(from_text(tmp_path, text, reading=ReadOptions(decimal=mark)))[2] == {"stock": [value, 7]}


def test_a_decimal_mark_is_a_point_or_a_comma():
    assert "a point or a comma" in refused("fit", "log.csv", "--decimal", "x")


def test_items_that_a_file_lacks_are_counted_withdrawn_and_brought_back():
    rows = list(zip(SKUS, TITLES, strict=True))
    fit(SKUS, table("item,title", rows))
    fewer = table("item,title", rows[5:], "fewer.csv")
    notes = ensue("update", "model.ensue", "--items", fewer).err
    assert len(offered()) == 30
    ensue("update", "model.ensue", "--items", fewer, re.search(r"on offer: 5,.* give (\S+)\.", notes)[1])
    assert offered() == dict(rows[5:])
    assert "lacks" not in ensue("update", "model.ensue", "--items", fewer).err
    Recommender.load("model.ensue").update(items=dict(rows[:-1]), withdraw_missing=True).save("model.ensue")
    assert offered() == dict(rows[:-1])


def test_a_cut_off_file_withdraws_nothing_unless_forced():
    fit(SKUS, table("item,title", zip(SKUS, TITLES, strict=True)))
    update = ["update", "model.ensue", "--withdraw-missing"]
    assert "--items" in refused(*update)
    update += ["--items", table("item,title", [("S100", "A")])]
    assert "29 of 30" in refused(*update) and len(offered()) == 30
    ensue(*update, "--force")
    assert offered() == {"S100": "A"}


def test_separate_titles_are_a_column_and_change_no_score():
    fit(SKUS, table("item,brand", zip(SKUS, BRANDS, strict=True)))
    Recommender.load("model.ensue").update(titles={"S101": "Pan", "u1": "Ann"}).save("model.ensue")
    assert offered("title = 'Pan' AND brand = 'Vell'") == {"S101": "Pan"}
    assert sorted(offered()) == SKUS
    ensue("update", "model.ensue", "--forget", "u1")
    assert b"Ann" not in Path("model.ensue").read_bytes()


def test_repeated_lists_of_ids_add_up():
    fit(SKUS, table("item,title", zip(SKUS, TITLES, strict=True)))
    Path("ids.txt").write_text("S103\nS104\n")
    ask = ["--user", "ann", "--only", "S100,S101", "--only", "S102", "--only", "@ids.txt"]
    assert set(lists("model.ensue", *ask, "--exclude", "S100", "--exclude", "@ids.txt").column("item")) == {
        "S101",
        "S102",
    }
    for item in ("S100", "S101"):
        ask += ["--exclude", f"@{table('user,item', [('ann', item)], f'{item}.csv')}"]
    assert set(lists("model.ensue", *ask).column("item")) == {"S102", "S103", "S104"}
    assert "not both" in refused("recommend", "model.ensue", *ask, "--exclude", "S102")


def test_a_product_has_its_first_variants_price_and_is_in_stock_if_any_variant_is(tmp_path):
    text = (
        "Handle,Title,Variant Price,Variant Inventory Qty\noak,Oak,10,0\noak,,12,4\noak,,14,-1\nelm,Elm,7,0\nelm,,8,0\n"
    )
    catalogue = from_text(tmp_path, text, known=Ids(["oak", "elm"]))
    assert cells(catalogue, "Variant Price") == [10, 7]
    assert cells(catalogue, "Variant Inventory Qty") == [4, 0]


def test_amounts_in_several_currencies_are_no_numbers(tmp_path):
    notes = Notes()
    catalogue = from_text(tmp_path, "item,price,cost\na,$10.00,$5.00\nb,1200 JPY,6.50 USD\nc,3,7\n", callback=notes)
    assert cells(catalogue, "price") == ["$10.00", "1200 JPY", "3"]
    assert cells(catalogue, "cost") == [5, 6.5, 7]
    assert "'1200 JPY' in the column 'price' is in another currency than '$10.00'" in notes.text


def test_brackets_are_a_minus_only_around_an_amount(tmp_path):
    text = 'item,margin,year\na,(12.00),(1995)\nb,"($1,200.50)",(2001)\nc,$(3.25),(1988)\nd,4.00,(1970)\n'
    catalogue = from_text(tmp_path, text)
    assert cells(catalogue, "margin") == [-12, -1200.5, -3.25, 4]
    assert cells(catalogue, "year")[0] == "(1995)"


def test_a_period_makes_no_new_category(tmp_path):
    catalogue = from_text(tmp_path, "item,brand,price\na,Norda.,1\nb,Norda,2\nc,Norda,3\nd,Vell Co.,4\n")
    assert cells(catalogue, "brand") == ["Norda", "Norda", "Norda", "Vell Co."]


def test_availability_may_be_in_serial_days(tmp_path):
    text = "item,available_from,available_until\na,45306,2958465\nb,45306.5,45400\n"
    notes = Notes()
    catalogue = from_text(tmp_path, text, callback=notes)
    assert cells(catalogue, "available_from") == [parse_time("2024-01-15"), parse_time("2024-01-15T12:00")]
    assert cells(catalogue, "available_until") == [parse_time("2189-12-31"), parse_time("2024-04-18")]
    assert "--time-unit s" in notes.text
    in_seconds = from_text(tmp_path, text, reading=ReadOptions(time_unit="s"))
    assert cells(in_seconds, "available_from")[0] == 45306 * 10**9
