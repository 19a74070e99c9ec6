"""The server's own page and /docs, in a browser against a real server."""

import os
import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from ensue.data.clock import DAY
from ensue.server.guard import Access
from tests.commands import chain, fitted_file, write_csv
from tests.matches.support import fitted, random_actions
from tests.server.shop import LONG, fill_experiment, placements, write_shop
from tests.server.support import fetched, listed, post, seen, serving, write_model

IDS = "#list .name > :last-child"


@pytest.fixture(scope="module")
def plain_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("plain") / "shop.ensue")


@pytest.fixture(scope="module")
def plain(plain_model):
    """A server that tests share, since they store nothing."""
    with serving(plain_model) as client:
        yield client


@pytest.fixture(scope="module")
def shop_model(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def shop(shop_model):
    with serving(shop_model, placements=placements(shop_model.parent)) as client:
        yield client


def visit(page, client, view=""):
    page.goto(f"{client.base_url}/#{view}")
    expect(page.locator("#list li").first).to_be_visible()


def add(page, field, text):
    """Types and presses Enter, and waits until the entry is there."""
    entries = page.locator("#tried li" if field == "#find" else "#basket li")
    count = entries.count()
    page.fill(field, text)
    page.press(field, "Enter")
    expect(entries).to_have_count(count + 1)


def expect_list(page, client, **request):
    """The page shows just the list that the API gives for this request."""
    expect_entries(page, client.post("/recommend", json={"history": []} | request).raise_for_status().json())


def expect_entries(page, reply):
    assert reply["items"]
    expect(page.locator("#main")).to_have_attribute("aria-busy", "false")
    expect(page.locator(IDS)).to_have_text([entry["id"] for entry in reply["items"]])
    expect(page.locator("#list [title=Score]").first).to_have_text(re.compile(r"\d"))


def expect_to_fit(page):
    beyond = "[...document.querySelectorAll('body *')].filter((each) => each.getBoundingClientRect().right > 320)"
    assert page.evaluate(f"{beyond}.map((each) => each.outerHTML.slice(0, 80))") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def tab_to(page, target):
    for _ in range(100):
        if target.evaluate("(each) => each === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError("Tab does not reach it.")


def hold(page, pattern):
    """Requests to these addresses get no answer."""
    page.route(pattern, lambda route: None)


def test_clicking_a_history_together_keeps_users_text_as_text(page, plain):
    visit(page, plain)
    page.fill("#find", "<b>")
    expect(page.locator("#find-matches button")).to_have_text(["<b>x</b> i1"])
    page.click("#find-matches button")
    expect(page.locator("#list .name").first).to_have_text("=1+1 i2")
    expect(page.locator("#list .reasons").first).to_contain_text("<b>x</b>")
    page.locator("#list .entry").first.click()
    expect(page.locator("#tried .name")).to_have_text(["=1+1 i2", "<b>x</b> i1"])
    expect_list(page, plain, history=["i1", "i2"])
    assert page.locator("b").count() == 0
    expect(page.locator("#type, #value, #side").locator("visible=true")).to_have_count(0)


def test_the_time_can_be_a_date_now_any_point_or_the_latest_event_again(page, plain):
    visit(page, plain, "who=u1")
    latest = page.inner_text("#moment")
    page.fill("#date", "2023-11-20T10:30:15")
    expect(page.locator("#moment")).to_have_text("at 2023-11-20 10:30:15 UTC")
    total = fetched(plain, "/history", user="u1", at="2023-11-20T10:30:15Z")["total"]
    expect(page.locator("#history li")).to_have_count(total)
    expect_list(page, plain, user="u1", at="2023-11-20T10:30:15Z")

    before = datetime.now(UTC).replace(microsecond=0)
    page.click("#now")
    expect(page.locator("#now")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#main")).to_have_attribute("aria-busy", "false")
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
        visit(page, client)
        expect(page.locator("#facts")).to_contain_text("480 events")
        post(client, ("u1", "i3", "2024-06-01T12:00:00.000000700Z"))
        page.fill("#who", "u1")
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
    visit(page, plain, "who=u1")
    page.route("**/recommend", fault)
    with page.expect_request("**/recommend"):
        page.fill("#who", "u2")
        assert page.locator("#history li, #list li").count() == 0
    page.clock.fast_forward(1000 * seconds)
    expect(page.locator("#error")).to_contain_text(message)
    assert page.locator("#list li").count() == 0
    assert page.locator("#history .name > :last-child").all_inner_texts() == seen(plain, "u2")[::-1]
    page.unroute("**/recommend")
    page.click("#error button")
    expect_list(page, plain, user="u2")
    expect(page.locator("#error")).to_be_hidden()


def test_two_entries_removed_on_a_slow_link_are_the_two_that_go(page, plain):
    visit(page, plain)
    for item in ("i10", "i11", "i12", "i13"):
        add(page, "#find", item)
    hold(page, "**/recommend")
    for item in ("i10", "i12"):
        page.get_by_label(f"Remove {item}").click()
    expect(page.locator("#tried .name")).to_have_text(["i13", "i11"])


def test_a_long_history_can_be_read_to_its_start(page, shop):
    visit(page, shop, "who=regular")
    expect(page.locator("#history li")).to_have_count(50)
    page.click("#earlier button")
    expect(page.locator("#history .name > :last-child")).to_have_text([item for _, item, _ in reversed(LONG)])
    expect(page.locator("#earlier")).to_be_hidden()


def test_a_reload_gives_the_same_view_and_a_button_starts_again(page, shop):
    visit(page, shop, "who=u1&at=2023-12-01T00:00:00Z")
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
    assert (page.input_value("#who"), page.input_value("[name=most]")) == ("u1", "4")

    page.click("#reset")
    expect_list(page, shop)
    expect(page.locator("#tried li, #history li, #basket li")).to_have_count(0)
    assert "#" not in page.url and page.input_value("#who") == page.input_value("[name=most]") == ""


def test_a_damaged_link_loses_only_its_damaged_part(page, plain):
    visit(page, plain, 'who=u1&tried=[{"id":&basket=[null]&itemRules=7&question=similar')
    expect_list(page, plain, user="u1")


@pytest.mark.parametrize(("typed", "match"), [("egul", "regular"), (" u1 ", "u1"), ("REGULAR", "regular")])
def test_enter_takes_the_match(page, shop, typed, match):
    visit(page, shop)
    page.fill("#who", typed)
    page.press("#who", "Enter")
    expect(page.locator("#who")).to_have_value(match)
    expect_list(page, shop, user=match)
    expect(page.locator("#notes")).not_to_contain_text("unknown")


def test_events_show_their_types_and_values_and_tried_ones_send_theirs(page, shop):
    visit(page, shop, "who=u1")
    events = fetched(shop, "/history", user="u1")["events"]
    tags = [(f"{e['type']} {e['value']:g}", f"device {e['context']['device']}") for e in reversed(events)]
    expect(page.locator("#history .tag")).to_have_text([tag for pair in tags for tag in pair])
    page.select_option("#type", "view")
    page.fill("#value", "0")
    with page.expect_request("**/recommend") as sent:
        add(page, "#find", "Product 7")
    assert sent.value.post_data_json["history"] == [{"item": "i7", "type": "view", "value": 0}]
    expect(page.locator("#tried .tag")).to_have_text("view 0")


def test_rules_act_on_the_columns_that_the_list_shows(page, shop):
    visit(page, shop, "who=u1")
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
    expect(page.locator("#history li")).to_have_count(12)
    expect(page.locator("[name=filter]")).to_be_focused()


def test_the_hints_of_the_rules_work(page, shop):
    visit(page, shop, "who=u1")
    page.click("#rules summary")
    hints = {name: page.get_attribute(f"[name={name}]", "placeholder") for name in ("filter", "boost")}
    hints = {name: hint.removeprefix("such as ") for name, hint in hints.items()}
    for name, hint in hints.items():
        page.fill(f"[name={name}]", hint)
    page.click("text=Apply")
    expect_list(page, shop, user="u1", filter=hints["filter"], boost={hints["boost"]: 2})


def test_a_product_leads_to_its_like_and_its_audience_and_each_side_keeps_its_rules(page, shop):
    visit(page, shop, 'who=u1&itemRules={"filter":"price < 20"}')
    item = page.locator(IDS).first.inner_text()
    page.get_by_label(f"similar: {item}", exact=True).click()
    expect_entries(page, fetched(shop, "/similar", item=item, filter="price < 20"))
    page.click("#questions >> text=Audience")
    audience = fetched(shop, "/audience", item=item)
    expect_entries(page, audience)
    page.locator("#list .entry").first.click()
    expect_list(page, shop, user=audience["items"][0]["id"], filter="price < 20")
    page.go_back()
    expect_entries(page, audience)
    page.fill("#product", "Product 7")
    page.press("#product", "Enter")
    expect_entries(page, fetched(shop, "/similar", item="i7", filter="price < 20"))


def test_what_is_shown_follows_the_server_and_choices_stay(page, shop_model, tmp_path):
    model = shutil.copy(shop_model, tmp_path / "shop.ensue")
    with serving(model) as client:
        visit(page, client, "who=u1")
        page.click("#rules summary")
        page.fill("[name=most]", "4")
        page.fill("[name=boost]", "price <")  # half typed
        expect(page.locator("#active")).to_have_text("1 in force")
        rows = [{"id": f"i{n}", "brand": "Acme", "title": f"Renamed {n}"} for n in range(30)]
        client.post("/items", json={"items": rows}).raise_for_status()
        expect(page.locator("#list .name").first).to_contain_text("Renamed")
        post(client, ("u1", "i3"))
        expect(page.locator("#history li")).to_have_count(13)
        expect_list(page, client, user="u1", max_per={"category": 4})
        expect(page.locator("[name=per]")).to_have_value("category")
        expect(page.locator("[name=boost]")).to_have_value("price <")
        expect(page.locator("[name=boost]")).to_be_focused()

        write_shop(tmp_path, "popular").replace(model)
        expect(page.locator("#facts")).to_contain_text("model popular")
        assert page.locator(IDS).all_inner_texts() == listed(client, user="u1", max_per="category=4")
        page.close()


def test_a_hand_built_history_outlasts_typing_and_a_double_click_acts_once(page, shop):
    visit(page, shop)
    first = page.locator(IDS).first.inner_text()
    page.locator("#list .entry").first.dblclick()
    add(page, "#find", "i7")
    page.locator("#who").press_sequentially("u1")
    expect_list(page, shop, user="u1", history=[first, "i7"])
    page.locator("#tried >> text=remove").first.dblclick()
    expect_list(page, shop, user="u1", history=[first])


def test_the_keyboard_alone_works_the_page_and_keeps_its_place(page, shop):
    visit(page, shop)
    tab_to(page, page.locator("#who"))
    page.keyboard.type("egul\n")
    expect_list(page, shop, user="regular")
    expect(page.locator("#who")).to_be_focused()
    first = page.locator(IDS).first.inner_text()
    tab_to(page, page.locator("#list .entry").first)
    page.keyboard.press("Enter")
    expect_list(page, shop, user="regular", history=[first])
    expect(page.locator("#list .entry:focus")).to_have_count(1)
    for target, place in (("#pages button", "#answer"), ("#tried >> text=remove", "section:has(#tried)")):
        tab_to(page, page.locator(target).first)
        page.keyboard.press("Enter")
        expect(page.locator("#main")).to_have_attribute("aria-busy", "false")
        expect(page.locator(f"{place}:focus-within")).to_have_count(1)
    expect_list(page, shop, user="regular")


def test_pages_placements_context_hiding_and_exploration_store_nothing(page, shop_model, tmp_path):
    with serving(shop_model, store=tmp_path / "live.db", keep_lists=DAY, placements=placements(tmp_path)) as client:
        revision = fetched(client, "/health")["revision"]
        visit(page, client, "who=u1")
        page.click("#rules summary")
        page.select_option("[name=placement]", "cheap")
        with page.expect_request(lambda sent: "device=phone" in (sent.post_data or "")):
            page.select_option("#context select", "phone")
        request = {"user": "u1", "placement": "cheap", "preview": True}
        expect_list(page, client, **request)
        page.click("text=Next page")
        expect_list(page, client, **request, offset=4)
        expect(page.locator("#list .rank")).to_have_text(["5", "6", "7", "8"])
        page.click("text=Previous page")
        expect_list(page, client, **request)

        hidden = page.locator(IDS).first.inner_text()
        page.get_by_label(f"hide: {hidden}", exact=True).click()
        expect_list(page, client, **request, history=[{"item": hidden, "type": "hide"}])
        assert hidden not in page.locator(IDS).all_inner_texts()
        page.fill("[name=explore]", "0.5")
        page.click("text=Apply")
        expect(page.locator("#list .tag", has_text="propensity")).to_have_count(4)
        page.click("#experiment summary")
        expect(page.locator("#outcomes-notes")).to_contain_text("holds no served lists", timeout=60_000)
        assert fetched(client, "/health")["revision"] == revision
        page.close()


@pytest.mark.parametrize("two_populations", [False, True])
def test_a_reciprocal_model_shows_replies_and_the_inbox(page, tmp_path, two_populations):
    fitted("popular", random_actions(two_populations)).save(tmp_path / "model.ensue")
    with serving(tmp_path / "model.ensue") as client:
        users = [entry["id"] for entry in fetched(client, "/search", side="user", k=40)["items"]]
        user = next(user for user in users if listed(client, user=user, inbox=True))

        def with_replies(route):  # only auto predicts them, and it takes long to fit
            reply = route.fetch().json()
            route.fulfill(json=reply | {"items": [entry | {"reply": 0.254} for entry in reply["items"]]})

        page.route("**/recommend", with_replies, times=1)
        visit(page, client, f"who={user}")
        expect(page.locator("#list .tag").first).to_have_text("reply 25%")
        expect(page.locator("#history .tag", has_text="by ").first).to_be_visible(visible=two_populations)
        page.click("#questions >> text=Inbox")
        expect_list(page, client, user=user, inbox=True)
        page.close()


def test_an_experiment_is_drawn_with_its_intervals(page, plain_model, tmp_path):
    page.set_viewport_size({"width": 320, "height": 640})
    with serving(plain_model, store=fill_experiment(tmp_path / "live.db")) as client:
        visit(page, client)
        with page.expect_response("**/outcomes", timeout=60_000) as reply:
            page.click("#experiment summary")
        gap = reply.value.json()["variants"][1]["conversion"]["difference"]
        expect(page.locator(".verdict")).to_have_text("<b>new</b> does better.")
        chart = page.locator(".chart").first
        words = "{:+.2f} points against main ({:+.2f} to {:+.2f})".format(*(100 * each for each in gap.values()))
        expect(chart).to_have_attribute("aria-label", words)
        zero, low, high = (
            chart.locator(part).evaluate(f"(line) => line.{end}.baseVal.value")
            for part, end in ((".zero", "x1"), (".interval", "x1"), (".interval", "x2"))
        )
        assert (low - zero) / (high - zero) == pytest.approx(gap["low"] / gap["high"], abs=0.01)
        expect_to_fit(page)
        page.close()


def test_an_entry_goes_into_the_cart_and_out_again(page, shop):
    visit(page, shop)
    first = listed(shop, user="nobody")[0]
    page.locator("#list li").first.get_by_text("to cart").click()
    expect_list(page, shop, basket=[first])
    page.get_by_label(f"Remove {first}").click()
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
        expect(page.locator("#notes")).to_have_text("Pick who is asking.")
        expect(page.locator("#who-matches button")).to_have_text([re.compile(r"^Welder i\d+$")] * 4)
        page.click("#who-matches button")
        expect_list(page, client, item=page.input_value("#who"))
        page.close()


def test_a_phone_shows_the_list_on_its_first_screen_and_cuts_nothing_off(page, shop):
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, shop, 'who=regular&itemRules={"most":"4","per":"category"}&tried=[{"id":"%s"}]' % ("x" * 200))
    page.click("#rules summary")
    expect_to_fit(page)
    page.goto(f"{shop.base_url}/docs")
    expect(page.locator("pre").first).to_be_visible()
    expect_to_fit(page)
    visit(page, shop, "who=regular")
    expect(page.locator("#list .name").first).to_be_in_viewport()


@pytest.mark.parametrize("address", ["/#who=u1", "/docs"])
def test_both_pages_show_ids_only_with_the_key(page, plain_model, tmp_path, address):
    with serving(plain_model, Access(key="clé-€"), tmp_path / "live.db") as client:
        page.goto(f"{client.base_url}{address}")
        ids = page.locator("#history li, pre")
        for key in ("wrong", "ключ", "a\x01b"):
            page.fill("#key", key)
            with page.expect_response("**/search*"):
                page.press("#key", "Enter")
            expect(page.locator("#problem")).to_have_text("That is not the key.")
        expect(ids).to_have_count(0)
        page.fill("#key", "clé-€")
        page.press("#key", "Enter")
        expect(ids.first).to_be_visible()
        expect(page.locator("#problem")).to_be_hidden()
        expect(page.locator("main:focus-within")).to_have_count(1)
        page.close()


def test_the_commands_in_the_docs_run_as_they_stand(page, tmp_path):
    rows = [(f"o'{user} $HOME", f"`{item}`&é", time) for user, item, time in chain()]
    with serving(fitted_file(write_csv(tmp_path / "log.csv", rows), "--split", "none"), Access(key="k")) as client:
        page.goto(f"{client.base_url}/docs")
        page.fill("#key", "k")
        page.press("#key", "Enter")
        expect(page.locator("pre").first).to_be_visible()
        commands = [text for text in page.locator("pre").all_inner_texts() if "/outcomes" not in text]
        script = " && ".join(f"{command} --noproxy '*' --silent --fail-with-body" for command in commands)
        done = subprocess.run(["sh", "-c", script], env=os.environ | {"ENSUE_API_KEY": "k"}, capture_output=True)
        assert done.returncode == 0, done.stdout[-300:]
        assert b"is unknown" not in done.stdout and b'"users":40,' in done.stdout


def test_the_docs_give_examples_and_limits(page, plain):
    page.goto(f"{plain.base_url}/docs")
    events = page.locator("section", has=page.locator("h2", has_text="POST /events"))
    expect(events.locator("pre").first).to_contain_text("Content-Type: application/json")
    expect(events.locator("tr", has_text="events[].id")).to_contain_text("retry harmless")
    expect(page.locator("tr", has=page.locator("code:text-is('explain')")).first).to_contain_text("100")
    expect(page.locator("main")).to_contain_text("history[].type")
    assert page.locator("section:not(:has(pre))").count() == 0
    assert "undefined" not in page.inner_text("main")
