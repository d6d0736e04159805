import math
import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dglkg
from dglkg.explain.records import Explanation, Reason
from dglkg.reports.charts import BOTTOM, TOP, learning_curves
from dglkg.reports.drawing import draw
from dglkg.reports.pages import explanation_page, report_page

MARKUP = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "{{7*7}}",
    "</title></svg></style><b>",
]


class Page(HTMLParser):
    """A page's elements, each with its attributes, and its text."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.elements: list[tuple[str, dict[str, str | None]]] = []
        self.texts: list[str] = []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data: str) -> None:
        self.texts.append(data)

    def count(self, css_class: str) -> int:
        return sum(css_class in (attrs.get("class") or "").split() for _, attrs in self.elements)

    def structure(self) -> list[tuple[str, list[str]]]:
        """Everything but <text>, whose number depends on how names wrap."""
        return [(tag, list(attrs)) for tag, attrs in self.elements if tag != "text"]


def reason(weight: float, names: list[str], types: list[str], relations: list[str]) -> Reason:
    inverse = [
        types[hop + 1] == "user" if name == "interact" else hop % 2 == 0 for hop, name in enumerate(relations)
    ]
    captions = [
        "you",
        *("3 people" if kind == "user" else name for name, kind in zip(names[1:], types[1:], strict=True)),
    ]
    text = f"you liked {names[1]}, and so on"
    return Reason(
        weight * 1e-6, names, types, names, relations, inverse, text, 3, weight, captions, relations
    )


def example(model: str = "kprn") -> Explanation:
    paths = [
        reason(
            0.6,
            ["u1", "Alien", "Ridley Scott", "Blade Runner"],
            ["user", "item", "person", "item"],
            ["interact", "directed_by", "directed_by"],
        ),
        reason(0.3, ["u1", "Alien", "neighbour-77", "Blade Runner"], ["user", "item"] * 2, ["interact"] * 3),
    ]
    return Explanation("u1", "i9", "Blade Runner", 2.5, model, paths)


def report(**changes: Any) -> str:
    arguments: dict[str, Any] = {
        "title": "Films",
        "model": "kprn",
        "settings": {"learning_rate": 0.001, "layers": [64, 32]},
        "data": {"users": 1200, "interactions": {"train": 9000}, "dropped": {}, "warnings": []},
        "history": [
            {"epoch": 1, "loss": 0.7, "seconds": 2.0},
            {"epoch": 2, "loss": 0.5, "seconds": 2.0, "recall@20": 0.2},
            {"epoch": 3, "loss": 0.4, "seconds": 2.0, "recall@20": 0.1},
        ],
        "best_epoch": 2,
        "evaluation": {
            "protocol": "full ranking",
            "split": "test",
            "metrics": {"recall@20": 0.25, "ndcg@20": 0.125},
            "baselines": {"popularity": {"recall@20": 0.1}},
        },
        "samples": {"u1": [example(), example()]},
    }
    arguments |= changes
    curves = {name: arguments.pop(name) for name in ("history", "best_epoch")}
    return report_page(**arguments, seconds=6.0, trainings={arguments["model"]: curves})


def pages_where_everything_is(name: str) -> list[str]:
    path = reason(1.0, [name] * 4, ["user", "item", name, "other"], ["interact", name, name])
    explanation = Explanation(name, name, name, 1.0, name, [path])
    return [
        explanation_page(explanation),
        report(
            title=name,
            model=name,
            settings={name: name},
            data={name: {name: 1}, "warnings": [name]},
            history=[{"epoch": 1, "loss": 1.0, "seconds": 1.0, f"{name}@20": 0.5}],
            evaluation={"protocol": name, "split": name, "metrics": {name: 1.0}, "baselines": {name: {}}},
            samples={name: [explanation]},
        ),
    ]


def test_explanation_shows_sentences_shares_and_a_merged_graph() -> None:
    page = Page(explanation_page(example()))
    assert "60% You liked Alien, and so on. 30% You liked" in page.text and "e-0" not in page.text
    assert "score 2.500" in page.text
    assert (page.count("node"), page.count("arrow")) == (5, 5)


def test_each_model_says_what_its_weights_mean(runs, model):
    explanation = dglkg.load(runs[model]).explain("u0", "i5", min_people=1)
    assert model.upper() in explanation.weight_meaning
    assert explanation.weight_meaning in Page(explanation_page(explanation)).text


def test_a_pair_with_no_path_says_so() -> None:
    unjoined = replace(example(), paths=[], note="no path was found")
    for html in (explanation_page(unjoined), report(samples={"u1": [unjoined]})):
        assert "No path was found" in Page(html).text
        assert Page(html).count("graph") == 0


def test_pages_do_not_hold_other_users_ids() -> None:
    assert "neighbour-77" in example().paths[1].nodes
    assert "neighbour" not in explanation_page(example()) + report()
    assert "3 people" in Page(explanation_page(example())).text


@pytest.mark.parametrize("name", MARKUP)
def test_names_stay_text(name: str) -> None:
    for html, plain in zip(pages_where_everything_is(name), pages_where_everything_is("plain"), strict=True):
        page = Page(html)
        assert page.structure() == Page(plain).structure()
        assert f"You liked {name}," in page.text
        assert f"{name} (item)" in page.texts  # the node's title, inside the SVG


def test_pages_need_nothing_from_outside() -> None:
    for html in (explanation_page(example()), report()):
        assert not re.search(r"url\(|@import|://", html)
        for tag, attrs in Page(html).elements:
            assert tag not in ("script", "link", "img", "image", "iframe", "object", "embed", "use")
            assert not any(re.search("^on|src|href", name) for name in attrs)


def test_report_holds_every_section() -> None:
    page = Page(report())
    assert "recall@20 0.2500 0.1000 ndcg@20 0.1250 –" in page.text
    assert "Validation recall@20 0.2000 at epoch 2" in page.text
    assert "users 1,200" in page.text
    assert "learning_rate 0.001 layers 64, 32" in page.text
    assert [page.count(name) for name in ("chart", "best", "recommendation", "graph")] == [2, 2, 2, 1]


@pytest.mark.parametrize(
    "losses", [[], [0.0], [0.5], [0.5, 0.5], [math.nan], [0.9, math.inf, 1e-9], [1e12, 3]]
)
def test_curves_of_short_flat_or_diverged_runs(losses: list[float]) -> None:
    history = [{"epoch": epoch, "loss": loss, "seconds": 1.0} for epoch, loss in enumerate(losses, 1)]
    page = Page(report(history=history, best_epoch=len(losses), evaluation=None, samples={}))
    assert page.count("chart") == any(map(math.isfinite, losses))
    assert "has not been evaluated" in page.text
    assert all(TOP <= y <= BOTTOM for chart in learning_curves(history, 1) for _, y in chart.points)


def test_a_node_is_its_type_and_its_id() -> None:
    path = reason(
        1.0, ["1", "1", "1", "2"], ["user", "item", "genre", "item"], ["interact", "genre", "genre"]
    )
    assert len(draw([path]).nodes) == 4


def test_arrows_point_as_stored_and_widen_with_weight() -> None:
    drawing = draw(example().paths)
    rightward = []
    for arrow in drawing.arrows:
        point, base, _ = (float(corner.split(",")[0]) for corner in arrow.tip.split())
        rightward.append(point > base)
    assert rightward == [True, True, False, False, True]
    shared, heavy, _, light, _ = (arrow.width for arrow in drawing.arrows)
    assert shared > heavy > light


NAMES = ["A", "B", "C", "", "W" * 90, "周杰倫的床邊故事" * 5, "The Good, the Bad and the Ugly", "D", "E"]


@settings(deadline=None, max_examples=60)
@given(
    st.lists(st.lists(st.sampled_from(NAMES), min_size=1, max_size=5, unique=True), min_size=1, max_size=6)
)
def test_nothing_overlaps_in_whatever_order_paths_share_nodes(middles: list[list[str]]) -> None:
    paths = [
        reason(0.0, ["u", *names, "i"], ["user"] + ["item"] * (len(names) + 1), ["interact", *names])
        for names in middles
    ]
    drawing = draw(paths)
    boxes = drawing.nodes + [arrow.label for arrow in drawing.arrows]
    for one, other in combinations(boxes, 2):
        beside = abs(one.x - other.x) > (one.width + other.width) / 2
        assert beside or abs(one.y - other.y) > (one.height + other.height) / 2
    for box in boxes:
        assert drawing.nodes[0].x <= box.x <= drawing.target.x
        assert box.width / 2 < box.x < drawing.width - box.width / 2
        assert box.height / 2 < box.y < drawing.height - box.height / 2
