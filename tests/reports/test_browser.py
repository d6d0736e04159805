"""Reports as a real browser lays them out, on a desk and on a phone."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import dglkg
from dglkg.reports.comparison import table_files

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
LONG_LABEL = "kgat_with_a_very_long_label_" * 3

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="these tests need Chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(params=[1200, 360])
def page(browser, request):
    with browser.new_page(viewport={"width": request.param, "height": 800}) as page:
        yield page


@pytest.fixture(scope="module")
def reports(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for model in ("kgat", "popularity"):
        dglkg.load(runs[model], threads=1).report(folder / f"{model}.html")
    return {path.stem: path.read_text() for path in folder.glob("*.html")}


def comparison(seeds, runs):
    def model(mean):
        figures = {"metrics": {"ndcg@10": mean}, "std": {"ndcg@10": 0.01 * (runs > 1)}, "beyond_accuracy": {}}
        return figures | {"runs": ["run"] * runs, "p_value": 0.5, "seconds": 1.0, "peak_mb": 1.0}

    protocol = {"split": "test", "protocol": "full ranking", "users": 30, "metric": "ndcg@10", "seeds": seeds}
    models = {"mf": model(0.618), LONG_LABEL: model(0.747)}
    return table_files(protocol | {"best": LONG_LABEL, "models": models, "failed": {}})


def widths(page, selector):
    return page.locator(selector).evaluate_all("all => all.map(each => each.getBoundingClientRect().width)")


def assert_one_scale(lengths, values):
    scale = max(lengths) / max(values)
    assert max(lengths) > 30 and lengths == pytest.approx(
        [scale * value for value in values], abs=0.6, rel=0.005
    )


def assert_readable(page):
    sizes = page.locator("text, span, th, td, small").evaluate_all(
        "all => all.map(each => parseFloat(getComputedStyle(each).fontSize) * (each.getScreenCTM?.().a ?? 1))"
    )
    assert min(sizes) >= 10
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_reports_bars_have_one_scale_and_its_text_can_be_read(page, reports):
    page.set_content(reports["kgat"])
    assert_one_scale(widths(page, "td .bar span"), list(map(float, page.locator("td").all_inner_texts())))
    assert page.locator(".graph").count() and page.locator(".chart").count()
    assert_readable(page)


def test_a_run_of_a_baseline_is_not_shown_twice(page, reports):
    page.set_content(reports["popularity"])
    headings = page.get_by_role("columnheader").all_text_contents()
    assert headings == ["metric", "popularity", "walk baseline"]


def test_a_comparisons_bars_have_one_scale_and_its_labels_are_whole(page):
    page.set_content(comparison(seeds=3, runs=3)["table.html"])
    assert_one_scale(widths(page, "rect"), [0.747, 0.618])
    label = page.locator("figure").get_by_text(LONG_LABEL)
    assert label.bounding_box()["x"] > 0 and label.evaluate("each => each.scrollWidth <= each.clientWidth")
    assert "deviation" in page.inner_text("figure")
    assert_readable(page)


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_comparison_of_single_runs_does_not_speak_of_deviations(page, seeds):
    files = comparison(seeds, runs=1)
    page.set_content(files["table.html"])
    assert "deviation" not in page.inner_text("main") + files["table.md"] + files["table.tex"]
