"""The page at /, in a real browser."""

import re
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

import dglkg
from tests.serving.servers import eventually, repoint, running
from tests.support import small, tables

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=\"document.title='run'\"> " + "Long" * 30
RELATION = "Director <b>and</b> lighting"
TITLES = {1: MARKUP, 4: "M", 5: "Les Misérables", 6: "Schindler's List", 7: "Hamlet", 8: "Hamlet"}
TOKEN = "sécret’жà"
POLL_MS = 3000
DESK, PHONE = ({"width": width, "height": 700} for width in (1200, 360))

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the page's tests need Chromium on the PATH")
both_widths = pytest.mark.parametrize("size", [DESK, PHONE], ids=["desk", "phone"])


def train(folder, items):
    given = tables(items=items)
    given["items"].loc[list(TITLES), "title"] = list(TITLES.values())
    given["items"]["price"] = 1.5 * given["items"].index
    given["triples"] = given["triples"].replace("r1", RELATION)
    log = given["interactions"]
    log["timestamp"] = 1_700_000_000 + 3600 * log.groupby("user").cumcount()
    data = dglkg.Dataset.from_tables(**given, item_name="title", attributes=["price"])
    dglkg.train(small("itemknn"), data, folder)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    train(folder / "first", items=24)
    train(folder / "second", items=22)
    repoint(folder / "live", folder / "first")
    expect.set_options(timeout=30_000)
    with running(folder / "live", DGLKG_TOKEN=TOKEN) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        model = dglkg.load(folder / "first", threads=1)
        yield SimpleNamespace(url=server.url, folder=folder, browser=browser, model=model)


@pytest.fixture
def size():
    return PHONE


@pytest.fixture
def locked(site, size):
    """The page as it opens. Whatever a test does, it must stay within the window and load nothing foreign."""
    requested, errors = [], []
    with site.browser.new_page(viewport=size) as page:
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.clock.install()
        page.goto(site.url)
        expect(page.get_by_label("This server needs its token")).to_be_focused()
        yield page
        assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
    assert not errors and all(each.startswith(site.url) for each in requested)


@pytest.fixture
def page(locked):
    enter(locked, "#token", TOKEN)
    expect(locked.locator("#search")).to_be_focused()
    return locked


def enter(page, field, text):
    page.fill(field, text)
    page.press(field, "Enter")


def choose(page, *texts):
    for text in texts:
        before = page.locator("#liked .choice").count()
        enter(page, "#search", text)
        expect(page.locator("#liked .choice")).to_have_count(before + 1)


def expect_state(page, words):
    expect(page.get_by_role("status")).to_contain_text(words)
    expect(page.get_by_role("status")).to_be_in_viewport(ratio=1)


def expect_list(page, model, user=None, liked=(), **rules):
    wanted = model.recommend(user, liked=list(liked), **rules)
    expect_state(page, "The list is up to date")
    expect(page.locator("#recommendations h3 bdi")).to_have_text(list(wanted["name"]))
    return list(wanted["item"])


def tab_to(page, name):
    """Press Tab until the focus is on the control of this name."""
    control = page.get_by_label(name, exact=True).or_(page.get_by_text(name, exact=True)).last
    control.wait_for()
    for _ in range(60):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return
    pytest.fail(f"the keyboard does not reach {name}")


@both_widths
def test_the_list_and_its_reasons_are_the_models_and_names_stay_text(page, site):
    expect_list(page, site.model)
    choose(page, "film 17", "onerror")
    expect_list(page, site.model, liked=["i17", "i1"])
    wanted = site.model.recommend(liked=["i17", "i1"], explain=True, paths=2)
    paths = [path for paths in wanted["paths"] for path in paths]
    expect(page.locator(".reason p")).to_have_text([path["sentence"] for path in paths])
    expect(page.locator(".node")).to_have_text([caption for path in paths for caption in path["captions"]])
    expect(page.locator(".arrow")).to_have_text([label for path in paths for label in path["labels"]])
    expect(page.locator(".arrow", has_text="lighting").first).to_have_text(RELATION.lower())
    assert any(MARKUP in path["sentence"] for path in paths) and page.locator("img, b").count() == 0


@both_widths
def test_a_user_and_rules_can_be_chosen_and_outlast_a_reload_and_back(page, site):
    enter(page, "#user", " u3 ")
    expect(page.get_by_role("heading", name="Recommended for user u3")).to_be_visible()
    choose(page, "film 17")
    plain = expect_list(page, site.model, "u3", ["i17"])

    page.get_by_text("Add a rule").click()
    for relation, sign, value in (("price", ">", "2.5"), ("price", "<", "30"), (RELATION, "!=", "e0")):
        page.get_by_label("Relation").select_option(relation)
        page.get_by_label("Comparison").select_option(sign)
        enter(page, "#value", value)
    expect(page.locator("#sign option")).to_have_text(["is", "is not"])
    page.get_by_label("Per value of").select_option("r0")
    for most in "21":
        enter(page, "#most", most)
    rules = {"where": ["price>2.5", "price<30", f"{RELATION}!=e0"], "max_per": {"r0": 1}}
    ruled = expect_list(page, site.model, "u3", ["i17"], **rules)
    page.get_by_label("Buy it again").check()
    again = expect_list(page, site.model, "u3", ["i17"], **rules, only_seen=True)
    assert ruled and again and plain != ruled != again

    page.reload()
    page.goto(f"{site.url}/health")
    page.go_back()
    expect_list(page, site.model, "u3", ["i17"], **rules, only_seen=True)
    expect(page.locator("#user")).to_have_value("u3")
    expect(page.locator("#rules .name")).to_have_text(
        ["price is over 2.5", "price is under 30", f"{RELATION} is not e0", "At most 1 per r0"]
    )
    page.get_by_label("Buy it again").uncheck()
    page.get_by_label("Remove At most 1 per r0").click()
    page.fill("#user", "")
    expect_list(page, site.model, liked=["i17"], where=rules["where"])


def test_an_unknown_user_or_value_is_not_taken_for_an_item_of_that_id(page, site):
    choose(page, "film 17")
    enter(page, "#user", "i17")
    expect(page.get_by_role("alert")).to_contain_text("No user has the id “i17”")
    expect_list(page, site.model, liked=["i17"])
    enter(page, "#user", "u3")
    page.get_by_text("Add a rule").click()
    page.get_by_label("Relation").select_option("r0")
    enter(page, "#value", "u3")
    expect(page.locator("#recommendations")).to_contain_text("No item fits")
    expect(page.locator(".warning:visible")).to_have_text(["No item has this value."])


@both_widths
def test_the_keyboard_alone_orders_the_choices_and_never_loses_the_focus(page, site):
    keys, chosen = page.keyboard, page.locator("#liked bdi")
    for place, text in enumerate(("film 17", "film 9", "film 17"), 1):
        keys.type(f"{text}\n")
        expect(chosen).to_have_count(place)
    expect(page.locator("#search")).to_be_focused()
    tab_to(page, "Move Film 9 later")
    with page.expect_request(lambda sent: (sent.post_data_json or {}).get("liked") == ["i17", "i17", "i9"]):
        keys.press("Enter")
    keys.press("Enter")  # It is the last, and stays there.
    expect(chosen).to_have_text(["Film 17", "Film 17", "Film 9"])
    expect_list(page, site.model, liked=["i17", "i17", "i9"])
    keys.press("Tab")
    keys.down("Enter")
    keys.down("Enter")  # A key that is held down repeats.
    keys.up("Enter")
    expect(chosen).to_have_text(["Film 17", "Film 17"])
    expect(page.get_by_label("Remove Film 17").last).to_be_focused()

    keys.press("Tab")
    keys.type("u3\n")
    tab_to(page, "Add a rule")
    keys.press("Enter")
    tab_to(page, "Add the limit")
    keys.press("Enter")
    cap = {"max_per": {page.input_value("#capped"): 1}}
    first, *_ = expect_list(page, site.model, "u3", ["i17", "i17"], **cap)
    keys.press("Tab")
    keys.press("Enter")
    expect_list(page, site.model, "u3", ["i17", "i17", first], **cap)
    expect(page.locator("#recommendations button").first).to_be_focused()


def test_the_search_finds_what_is_meant_and_tells_namesakes_apart(page):
    choose(page, "m", "miserables", "schindler’s")
    expect(page.locator("#liked bdi")).to_have_text(["M", "Les Misérables", "Schindler's List"])
    page.fill("#search", "hamlet")
    expect(page.locator("#matches button")).to_have_text([re.compile("Hamlet.+: .+ · id i[78]$")] * 2)


@pytest.mark.parametrize("size", [DESK])
def test_a_double_click_adds_or_removes_one_item(page):
    chosen = page.locator("#liked bdi")
    choose(page, "film 17", "film 9")
    page.locator("#matches button", has_text="Film 9").dblclick()
    expect(page.locator("#matches button:focus")).to_have_count(1)
    expect_state(page, "up to date")
    page.locator("#recommendations button").first.dblclick()
    expect(chosen).to_have_count(4)
    page.get_by_label("Remove Film 17").dblclick()
    expect(chosen).to_have_count(3)


def test_a_wrong_token_gets_a_plain_message_and_the_form_stays(locked, site):
    wrong = "That is not the server’s token."
    for token, message in (
        ("“пароль”", wrong),
        (" ", "Type the token"),
        ("wrong", wrong),
        ("a\bc", "control"),
    ):
        enter(locked, "#token", token)
        expect(locked.get_by_role("alert")).to_contain_text(message)
        expect(locked.locator("#token")).to_be_focused()
    enter(locked, "#token", TOKEN)
    expect_list(locked, site.model)
    expect(locked.locator("#token")).to_be_hidden()


def test_the_state_is_in_view_while_the_server_is_slow_stopped_busy_and_back(page, site):
    held, results = [], page.locator("#results")
    page.route("**/recommend", lambda route: held.append(route))
    with page.expect_request("**/recommend"):
        choose(page, "film 17")
    results.locator("li").last.scroll_into_view_if_needed()
    expect_state(page, "Waiting for the server")
    held[0].fulfill(status=503, json={"detail": "the server is busy"})
    page.unroute("**/recommend")
    expect_state(page, "out of date: the server is busy")
    page.clock.fast_forward(POLL_MS)
    expect_list(page, site.model, liked=["i17"])

    page.route("**/*", lambda route: route.abort("connectionrefused"))
    page.clock.fast_forward(POLL_MS)
    expect_state(page, "The server does not answer")
    expect(results).not_to_have_css("opacity", "1")
    page.get_by_label("Remove Film 17").click()
    page.unroute("**/*")
    page.clock.fast_forward(POLL_MS)
    expect_list(page, site.model)
    expect(results).to_have_css("opacity", "1")


def test_the_page_follows_a_switch_of_runs_and_says_what_the_new_one_lacks(page, site):
    def switch_to(name):
        repoint(site.folder / "live", site.folder / name)
        eventually(lambda: page.clock.fast_forward(POLL_MS) or name in page.inner_text("#identity"))

    choose(page, "film 22", "film 9")
    switch_to("second")
    expect_state(page, "switched to the run “second”. This run lacks 1 item")
    expect(page.locator("#liked .warning")).to_have_text(["Not in this run, so it is ignored.", ""])
    expect_list(page, dglkg.load(site.folder / "second", threads=1), liked=["i9"])
    switch_to("first")
    expect(page.locator("#liked .warning:visible")).to_have_count(0)
