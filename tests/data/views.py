"""A data set in its user's own terms."""

import pandas as pd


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
