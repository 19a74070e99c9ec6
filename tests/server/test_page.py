import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ensue.server.guard import Access
from tests.server.support import fetched, listed, serving

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser):
    """A page that must raise no error, which under its content policy also means that it loads nothing outside."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    yield page
    page.close()
    assert not errors


def test_clicking_a_history_together_and_moving_the_time(page, reader):
    page.goto(str(reader.base_url))
    for typed, shown in (("i0", "i0"), ("<b>", "<b>x</b>")):
        page.fill("#find", typed)
        expect(page.locator("#found button")).to_have_text([shown])
        page.click("#found button")
    expect(page.locator("#list strong").first).to_have_text("=1+1")
    expect(page.locator("#list .reasons").first).to_contain_text("follows <b>x</b>")
    page.locator("#list button").first.click()
    expect(page.locator("#history span")).to_have_text(["i0", "<b>x</b>", "=1+1"])
    assert page.locator("b").count() == 0

    page.fill("#asker", "u1")
    expect(page.locator("#count")).to_have_text("12 recorded")
    expect(page.locator("#list .name")).to_contain_text(listed(reader, user="u1"))
    page.fill("#time", "0")
    first = fetched(reader, "/health")["first"]
    expect(page.locator("#count")).to_have_text("1 recorded")  # the log starts with this user
    expect(page.locator("#list .name")).to_contain_text(listed(reader, user="u1", at=first))


def test_the_page_asks_for_the_key_and_the_docs_do_not(page, model):
    with serving(model, Access(key="secret")) as client:
        page.goto(str(client.base_url))
        page.fill("#key", "secret")
        page.press("#key", "Enter")
        expect(page.locator("#list li")).to_have_count(10)
        page.click("text=API >> nth=0")
        expect(page.locator("section", has_text="POST /events")).to_contain_text("events[].id")
