"""Explanations and training runs as self-contained HTML pages, with no script and no outside resource."""

from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Integral, Real
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dglkg.explain import charts
from dglkg.explain.drawing import draw
from dglkg.explain.records import Explanation, Reason
from dglkg.explain.sentences import sentence


def explanation_page(explanation: Explanation, *, show_users: bool = False) -> str:
    """One recommendation's reasons, in words and as a graph."""
    page = _templates().get_template("explanation.html")
    return page.render(explanation=explanation, show_users=show_users)


def report_page(
    *,
    title: str,
    model: str,
    settings: dict[str, Any],
    data: dict[str, Any],
    history: list[dict[str, Any]],
    best_epoch: int,
    evaluation: dict[str, Any] | None,
    samples: dict[str, list[Explanation]],
) -> str:
    """A run's metrics, learning curves, sample recommendations, data and settings."""
    page = _templates().get_template("report.html")
    return page.render(
        title=title,
        model=model,
        settings=list(_flatten(settings)),
        data=list(_flatten({key: value for key, value in data.items() if key != "warnings"})),
        warnings=data.get("warnings", []),
        epochs=len(history),
        duration=_duration(sum(row.get("seconds") or 0 for row in history)),
        best_epoch=best_epoch,
        curves=charts.learning_curves(history, best_epoch),
        evaluation=evaluation,
        scores=_scores(evaluation) if evaluation else {},
        samples=samples,
        weighed_by=sorted({each.model for top in samples.values() for each in top if each.paths}),
    )


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("dglkg.explain"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(draw=draw, plot=charts)
    templates.filters.update(sentence=_sentence, number=_number, px=lambda length: f"{length:.1f}")
    return templates


def _sentence(path: Reason, show_users: bool) -> str:
    # Worded afresh, since the stored sentence may name users whom this page must not show.
    text = sentence(path.names, path.types, path.relations, path.inverse, show_users=show_users)
    return text[0].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")


def _scores(evaluation: Mapping[str, Any]) -> dict[str, list[float | None]]:
    """For each metric, the value of the model or of each of its stages, and then each baseline's."""
    stages = evaluation.get("stages", {"model": evaluation["metrics"]})
    columns = [*stages.values(), *evaluation.get("baselines", {}).values()]
    return {metric: [column.get(metric) for column in columns] for metric in evaluation["metrics"]}


def _number(value: object, digits: int = 4) -> str:
    if isinstance(value, Integral):
        return f"{value:,}"
    return f"{value:#.{digits}g}".rstrip(".") if isinstance(value, Real) else str(value)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}: ")
        elif isinstance(value, list | tuple):
            yield f"{prefix}{key}", ", ".join(map(str, value))
        else:
            yield f"{prefix}{key}", value
