"""A data set in its user's own terms."""

import pandas as pd
import typer
from typer.testing import CliRunner

from dglkg.cli.data_commands import fetch, prepare

app = typer.Typer()
app.command()(prepare)
app.command()(fetch)


def run(line: str):
    """Run a data command in this process."""
    return CliRunner().invoke(app, line, catch_exceptions=False)


def frame(columns: str, rows) -> pd.DataFrame:
    """A row may be a text with a letter for each cell."""
    return pd.DataFrame(list(map(tuple, rows)), columns=columns.split(), dtype=object)


def pairs(data, *splits: str) -> set[tuple[str, str]]:
    ids = data.ids.to_pylist()
    return {
        (ids[u], ids[i]) for split in splits or ("train", "valid", "test") for u, i in getattr(data, split)
    }


def nodes(data) -> list[tuple[str, str]]:
    return [
        (data.type_names[kind], text) for kind, text in zip(data.types, data.ids.to_pylist(), strict=True)
    ]


def facts(data) -> set[tuple[str, str, str]]:
    labels = [f"{kind}:{text}" for kind, text in nodes(data)]
    return {(labels[head], data.relations[relation], labels[tail]) for head, relation, tail in data.triples}


def names(data) -> dict[str, str]:
    return {
        text: name for text, name in zip(data.ids.to_pylist(), data.names.to_pylist(), strict=True) if name
    }


def extras(data, split: str = "train") -> dict[tuple[str, str], tuple]:
    """Each pair's weight, event and time."""
    ids, rows = data.ids.to_pylist(), getattr(data, split)
    events, times = data.events(split), data.times(split)
    events = [None] * len(rows) if events is None else [data.event_names[code] for code in events]
    columns = zip(data.weights(split), events, [None] * len(rows) if times is None else times, strict=True)
    return {(ids[user], ids[item]): values for (user, item), values in zip(rows, columns, strict=True)}
