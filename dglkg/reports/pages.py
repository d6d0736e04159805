"""Explanations and training runs as self-contained HTML pages, with no script and no outside resource."""

from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Integral, Real
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dglkg.explain.records import Explanation
from dglkg.reports import charts
from dglkg.reports.drawing import draw


def explanation_page(explanation: Explanation) -> str:
    """One recommendation's reasons, in words and as a graph. Other users are named only if the sentences
    name them."""
    return render("explanation.html", explanation=explanation)


def report_page(
    *,
    title: str,
    model: str,
    settings: dict[str, Any],
    data: dict[str, Any],
    seconds: float,
    trainings: dict[str, dict[str, Any]],
    evaluation: dict[str, Any] | None,
    samples: dict[str, list[Explanation]],
) -> str:
    """A page about one run.

    Args:
        title: The page's heading.
        model: The model's name.
        settings: The run's settings.
        data: The data set's summary.
        seconds: How long it trained.
        trainings: The `history` and `best_epoch` of the run, and of each run that it was made from.
        evaluation: The result of `evaluate`, or None if nothing is held out.
        samples: For a few users, the explanations of their best items.
    """
    meanings = {each.weight_meaning for top in samples.values() for each in top if each.paths}
    return render(
        "report.html",
        title=title,
        model=model,
        settings=list(_flatten(settings)),
        data=list(_flatten({key: value for key, value in data.items() if key != "warnings"})),
        warnings=data.get("warnings", []),
        duration=_duration(seconds),
        trainings=[
            {
                "name": name,
                "epochs": len(each["history"]),
                "best_epoch": each["best_epoch"],
                "duration": _duration(sum(row.get("seconds") or 0 for row in each["history"])),
                "charts": charts.learning_curves(**each),
            }
            for name, each in trainings.items()
        ],
        evaluation=evaluation,
        metric_table=_metric_table(model, evaluation) if evaluation else {},
        samples=samples,
        weight_meanings=sorted(meanings),
    )


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("dglkg.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(draw=draw, plot=charts)
    environment.filters.update(sentence=_as_sentence, number=_number, px="{:.1f}".format)
    return environment


def _as_sentence(text: str) -> str:
    """The text with a capital letter and a full stop, unless it already ends a sentence."""
    return text[:1].upper() + text[1:] + ("" if text.endswith(tuple(".!?。！？")) else ".")


def _metric_table(model: str, evaluation: Mapping[str, Any]) -> dict[str, Any]:
    """The columns, which are the model or each of its stages and then the baselines, and their values."""
    own = evaluation.get("stages", {model: evaluation["metrics"]})
    # A run of a baseline's model would otherwise stand beside its own copy.
    baselines = {
        name: each for name, each in evaluation.get("baselines", {}).items() if each != own.get(name)
    }
    columns = [*own.values(), *baselines.values()]
    return {
        "own": list(own),
        "baselines": list(baselines),
        "rows": {metric: [column.get(metric) for column in columns] for metric in evaluation["metrics"]},
        "highest": max(value for column in columns for value in column.values()) or 1,
    }


def _number(value: object) -> str:
    """A number to about four digits, and never with an exponent. Anything else is left as text."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if not isinstance(value, Real):
        return str(value)
    size = abs(float(value))
    return f"{value:,.{4 if size < 1 else 3 if size < 10 else 2 if size < 1000 else 0}f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The entries of nested tables, each named by its path, such as "interactions: train"."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}: ")
        elif isinstance(value, list | tuple):
            yield f"{prefix}{key}", ", ".join(map(str, value))
        else:
            yield f"{prefix}{key}", value
