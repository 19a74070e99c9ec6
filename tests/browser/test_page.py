"""The server's own page and /docs, in a browser against a real server."""

import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from ensue.server.guard import Access
from tests.commands import chain, fitted_file, write_csv
from tests.server.support import fetched, listed, post, serving, write_model

LONG = [("regular", f"i{step % 30}", 1_700_000_000 + step) for step in range(72)]


@pytest.fixture(scope="module")
def plain_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("plain") / "shop.ensue")


@pytest.fixture(scope="module")
def plain(plain_model):
    """A server that tests share, since they store nothing."""
    with serving(plain_model) as client:
        yield client


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A server for a log with types, values, repeats and a catalogue."""
    folder = tmp_path_factory.mktemp("shop")
    events = [(*event, ("view", "buy")[row % 2], row % 5) for row, event in enumerate(chain() + LONG)]
    log = write_csv(folder / "log.csv", events, ("user", "item", "time", "event", "stars"))
    rows = [(f"i{n}", f"Product {n}", ("tea", "coffee", "<i>cake</i>")[n % 3], n + 0.5) for n in range(30)]
    items = write_csv(folder / "items.csv", rows, ("item", "title", "category", "price"))
    flags = ["--type-col", "event", "--target", "buy", "--value-col", "stars", "--repeats", "allow", "--split", "none"]
    with serving(fitted_file(log, *flags, "--items", items, "--features", "none")) as client:
        yield client


def visit(page, client, view=""):
    page.goto(f"{client.base_url}/#{view}")
    expect(page.locator("#list li")).to_have_count(10)


def add(page, field, text):
    """Types and presses Enter, and waits until the entry is there."""
    entries = page.locator("#tried li" if field == "#find" else "#basket li")
    count = entries.count()
    page.fill(field, text)
    page.press(field, "Enter")
    expect(entries).to_have_count(count + 1)


def expect_list(page, client, **request):
    """The page shows just the list that the API gives for this request."""
    reply = client.post("/recommend", json={"history": []} | request).raise_for_status().json()
    expect(page.locator("#main")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#list .name > :last-child")).to_have_text([entry["id"] for entry in reply["items"]])
    expect(page.locator("#list [title=Score]").first).to_have_text(re.compile(r"\d"))


def hold(page, pattern):
    """Requests to these addresses get no answer."""
    page.route(pattern, lambda route: None)


def test_clicking_a_history_together_keeps_users_text_as_text(page, plain):
    visit(page, plain)
    page.fill("#find", "<b>")
    expect(page.locator("#found button")).to_have_text(["<b>x</b> i1"])
    page.click("#found button")
    expect(page.locator("#list .name").first).to_have_text("=1+1 i2")
    expect(page.locator("#list .reasons").first).to_contain_text("<b>x</b>")
    page.locator("#list .entry").first.click()
    expect(page.locator("#tried .name")).to_have_text(["=1+1 i2", "<b>x</b> i1"])
    expect_list(page, plain, history=["i1", "i2"])
    assert page.locator("b").count() == 0
    expect(page.locator("#type, #value, #side").locator("visible=true")).to_have_count(0)


def test_the_time_can_be_a_date_now_any_point_or_the_latest_event_again(page, plain):
    visit(page, plain, "asker=u1")
    latest = page.inner_text("#moment")
    page.fill("#date", "2023-11-20T10:30:15")
    expect(page.locator("#moment")).to_have_text("at 2023-11-20 10:30:15 UTC")
    seen = fetched(plain, "/history", user="u1", at="2023-11-20T10:30:15Z")["total"]
    expect(page.locator("#history li")).to_have_count(seen)
    expect_list(page, plain, user="u1", at="2023-11-20T10:30:15Z")

    before = datetime.now(UTC).replace(microsecond=0)
    page.click("#now")
    expect(page.locator("#now")).to_have_attribute("aria-pressed", "true")
    assert before <= datetime.fromisoformat(page.input_value("#date") + "Z") <= datetime.now(UTC)
    page.fill("#time", "0")
    expect(page.locator("#history li")).to_have_count(1)  # the log starts with this user
    page.click("#latest")
    expect(page.locator("#moment")).to_have_text(latest)
    expect(page.locator("#time")).to_have_value("75")


def test_the_time_the_counts_and_the_banner_follow_the_server(page, plain_model, tmp_path):
    model = tmp_path / "shop.ensue"
    model.write_bytes(plain_model.read_bytes())
    with serving(model) as client:
        page.clock.install()
        visit(page, client)
        expect(page.locator("#facts")).to_contain_text("480 events")
        post(client, ("u1", "i3", "2024-06-01T12:00:00.000000700Z"))
        page.fill("#asker", "u1")
        expect(page.locator("#moment")).to_have_text("at 2024-06-01 12:00:00 UTC")
        expect(page.locator("#history li").first).to_contain_text("2024-06-01 12:00:00")
        expect(page.locator("#facts")).to_contain_text("481 events")

        model.write_bytes(b"not a model")
        expect(page.locator("#problem")).to_contain_text("The earlier model is still being served")
        page.close()


@pytest.mark.parametrize(
    ("fault", "seconds", "message"),
    [
        (lambda route: None, 10, "The server did not answer within 10 seconds."),
        (lambda route: route.abort(), 0, "The server cannot be reached."),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), 0, "status 502"),
    ],
    ids=["hangs", "is down", "is behind a proxy"],
)
def test_the_last_customer_is_never_shown_under_a_new_id(page, plain, fault, seconds, message):
    page.clock.install()
    visit(page, plain, "asker=u1")
    page.route("**/recommend", fault)
    with page.expect_request("**/recommend"):
        page.fill("#asker", "u2")
        assert page.locator("#history li, #list li").count() == 0
    page.clock.fast_forward(1000 * seconds)
    expect(page.locator("#error")).to_contain_text(message)
    assert page.locator("#history li, #list li").count() == 0
    page.unroute("**/recommend")
    page.click("#retry")
    expect_list(page, plain, user="u2")
    expect(page.locator("#error")).to_be_hidden()


def test_two_entries_removed_on_a_slow_link_are_the_two_that_go(page, plain):
    visit(page, plain)
    for item in ("i10", "i11", "i12", "i13"):
        add(page, "#find", item)
    hold(page, "**/recommend")
    for item in ("i10", "i12"):
        page.locator("#tried li", has_text=item).locator("button").click()
    expect(page.locator("#tried .name")).to_have_text(["i13", "i11"])


def test_a_long_history_can_be_read_to_its_start(page, shop):
    visit(page, shop, "asker=regular")
    expect(page.locator("#history li")).to_have_count(50)
    page.click("#earlier")
    expect(page.locator("#history .name > :last-child")).to_have_text([item for _, item, _ in reversed(LONG)])
    expect(page.locator("#earlier")).to_be_hidden()


def test_a_reload_gives_the_same_view_and_a_button_starts_again(page, shop):
    visit(page, shop, "asker=u1&at=2023-12-01T00:00:00Z")
    add(page, "#find", "i7")
    add(page, "#shop", "i8")
    page.click("#rules summary")
    page.fill("[name=most]", "4")
    page.press("[name=most]", "Enter")
    request = {"user": "u1", "at": "2023-12-01T00:00:00Z", "history": ["i7"], "basket": ["i8"]}
    expect_list(page, shop, **request, max_per={"category": 4})
    panels = page.locator("#tried, #history, #basket, #list, #moment, #active")
    shown = panels.all_text_contents()
    page.reload()
    expect(panels).to_have_text(shown)
    assert (page.input_value("#asker"), page.input_value("[name=most]")) == ("u1", "4")

    page.click("#reset")
    expect_list(page, shop)
    expect(page.locator("#tried li, #history li, #basket li")).to_have_count(0)
    assert "#" not in page.url and page.input_value("#asker") == page.input_value("[name=most]") == ""


def test_a_damaged_link_loses_only_its_damaged_part(page, plain):
    visit(page, plain, 'asker=u1&tried=[{"id":&basket=[null]&rules=7')
    expect_list(page, plain, user="u1")


@pytest.mark.parametrize(("typed", "match"), [("egul", "regular"), (" u1 ", "u1"), ("REGULAR", "regular")])
def test_enter_takes_the_match(page, shop, typed, match):
    visit(page, shop)
    page.fill("#asker", typed)
    page.press("#asker", "Enter")
    expect(page.locator("#asker")).to_have_value(match)
    expect_list(page, shop, user=match)
    expect(page.locator("#notes")).not_to_contain_text("unknown")


def test_events_show_their_types_and_values_and_tried_ones_send_theirs(page, shop):
    visit(page, shop, "asker=u1")
    events = fetched(shop, "/history", user="u1")["events"]
    expect(page.locator("#history .tag")).to_have_text([f"{e['type']} {e['value']:g}" for e in reversed(events)])
    page.select_option("#type", "view")
    page.fill("#value", "0")
    with page.expect_request("**/recommend") as sent:
        add(page, "#find", "Product 7")
    assert sent.value.post_data_json["history"] == [{"item": "i7", "type": "view", "value": 0}]
    expect(page.locator("#tried .tag")).to_have_text("view 0")


def test_rules_act_on_the_columns_that_the_list_shows(page, shop):
    visit(page, shop, "asker=u1")
    page.click("#rules summary")
    rules = {"filter": "price < 20", "boost": "category = '<i>cake</i>'", "factor": "50", "most": "2", "repeats": "0"}
    for name, text in rules.items():
        page.fill(f"[name={name}]", text)
    page.click("text=Apply")
    fields = {"filter": "price < 20", "boost": {rules["boost"]: 50}, "max_per": {"category": 2}, "max_repeats": 0}
    expect_list(page, shop, user="u1", **fields)
    expect(page.locator("#active")).to_have_text("4 in force")
    number = int(page.locator("#list .name > :last-child").first.inner_text()[1:])
    expect(page.locator("#list .tags").first.locator(".tag")).to_have_text(
        ["category <i>cake</i>", f"price {number + 0.5}"]
    )

    page.fill("[name=filter]", "prize < 20")
    page.press("[name=filter]", "Enter")
    expect(page.locator("#error")).to_contain_text("prize")
    expect(page.locator("#list li")).to_have_count(0)


def test_an_entry_goes_into_the_cart_and_out_again(page, shop):
    visit(page, shop)
    first = listed(shop, user="nobody")[0]
    page.locator("#list li").first.get_by_text("to cart").click()
    expect_list(page, shop, basket=[first])
    page.click("#basket button")
    expect_list(page, shop)


def test_two_sides_have_their_own_names_and_namesakes_their_ids(page, tmp_path):
    events = [(*event, "Welder") for event in chain()]
    log = write_csv(tmp_path / "log.csv", events, ("seeker_id", "job_id", "time", "title"))
    flags = ["--user-col", "seeker_id", "--item-col", "job_id", "--title-col", "title", "--two-sided"]
    with serving(fitted_file(log, *flags, "--split", "none", model="popular")) as client:
        visit(page, client)
        expect(page.locator("#side option")).to_have_text(["seeker", "job"])
        expect(page.locator("#facts")).to_contain_text("40 seeker ids · 30 job ids")
        page.select_option("#side", "item")
        expect(page.locator("#notes")).to_have_text("Pick the job who is asking.")
        expect(page.locator("#askers button")).to_have_text([re.compile(r"^Welder i\d+$")] * 6)
        page.click("#askers button")
        expect_list(page, client, item=page.input_value("#asker"))
        page.close()


def test_nothing_is_off_screen_on_a_phone(page, shop):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, shop, 'asker=u1&rules={"most":"4","per":"category"}')
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_page_asks_for_the_key_and_the_docs_do_not(page, plain_model, tmp_path):
    with serving(plain_model, Access(key="secret"), tmp_path / "live.db") as client:
        page.goto(f"{client.base_url}/#asker=u1")
        for key, problem in (("wrong", "That is not the key."), ("secret", "")):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#problem")).to_have_text(problem)
        expect(page.locator("#history li")).to_have_count(12)
        assert "secret" not in page.url
        page.click("header a")
        expect(page.locator("section", has_text="POST /events")).to_contain_text("events[].id")


def test_the_docs_give_examples_and_limits(page, plain):
    page.goto(f"{plain.base_url}/docs")
    events = page.locator("section", has=page.locator("h2", has_text="POST /events"))
    expect(events.locator("pre")).to_contain_text("Content-Type: application/json")
    expect(events.locator("tr", has_text="events[].id")).to_contain_text("retry harmless")
    expect(page.locator("tr", has=page.locator("code:text-is('explain')")).first).to_contain_text("100")
    expect(page.locator("main")).to_contain_text("history[].type")
    assert page.locator("pre").count() == page.locator("section").count()
    assert "undefined" not in page.inner_text("main")
