"""The page at /, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import dglkg
from tests.serving.servers import running
from tests.support import small, tables

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=\"document.title='run'\"> " + "Long" * 30

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the page's test needs Chromium on the PATH")


def try_the_page(page, url, model):
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(url)
    page.get_by_label("This server needs its token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the server’s token")
    page.get_by_label("This server needs its token").fill("secret")
    page.keyboard.press("Enter")
    names = page.locator("#recommendations h3")
    expect(names).to_have_text(list(model.recommend(liked=[])["name"]))

    for typed, name in (("film 17", "Film 17"), ("onerror", MARKUP)):
        page.get_by_role("searchbox").fill(typed)
        expect(page.locator("#matches button")).to_have_text([name])
        page.locator("#matches button").click()
    wanted = model.recommend(liked=["i17", "i1"], explain=True, paths=2)
    paths = [path for paths in wanted["paths"] for path in paths]
    expect(names).to_have_text(list(wanted["name"]))
    expect(page.locator(".reason p")).to_have_text([path["sentence"] for path in paths])
    expect(page.locator(".node")).to_have_text([caption for path in paths for caption in path["captions"]])
    assert any(MARKUP in path["sentence"] for path in paths) and page.locator("img").count() == 0
    assert page.evaluate("() => document.documentElement.scrollWidth <= window.innerWidth")

    page.get_by_role("button", name="Remove Film 17").click()
    expect(names).to_have_text(list(model.recommend(liked=["i1"])["name"]))
    assert not errors and all(each.startswith(url) for each in requested)


def test_the_page_works_at_desk_and_phone_widths(tmp_path):
    given = tables()
    given["items"].loc[1, "title"] = MARKUP
    dglkg.train(small("kgat"), dglkg.Dataset.from_tables(**given, item_name="title"), tmp_path / "run")
    model = dglkg.load(tmp_path / "run", threads=1)
    expect.set_options(timeout=30_000)
    with running(tmp_path / "run", DGLKG_TOKEN="secret") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        for width in (1200, 360):
            try_the_page(browser.new_page(viewport={"width": width, "height": 800}), server.url, model)
