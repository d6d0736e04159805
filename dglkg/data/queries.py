"""The lists that a trained model is asked about: pairs, users and candidate items."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from dglkg.data.columns import Kind, plain
from dglkg.data.options import Options
from dglkg.data.reader import Source, read_table
from dglkg.data.report import Report
from dglkg.data.table import Table
from dglkg.errors import DglkgError
from dglkg.progress import log


def read_pairs(source: Source | Iterable[Sequence[Any]], encoding: str = "utf-8") -> pd.DataFrame:
    """The columns `user` and `item` as text, with the source's order and repeats."""
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        pairs = list(source)
        if any(isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2 for pair in pairs):
            raise DglkgError("give pairs as a data frame, a path or a list of (user, item) tuples")
        source = pd.DataFrame([tuple(pair) for pair in pairs], columns=["user", "item"], dtype=object)
    table = _read(source, ("user", "item"), encoding)
    texts = {role: table[role].texts().to_numpy(zero_copy_only=False) for role in ("user", "item")}
    return pd.DataFrame(texts, dtype=object)


def read_ids(source: Source | Iterable[Any], role: str, encoding: str = "utf-8") -> list[str]:
    """The ids of users or items, in the source's order. A file of one id a line needs no header."""
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        source = pd.DataFrame({role: pd.Series(list(source), dtype=object)})
    table = _read(source, (role,), encoding)
    heading = table.headings[role]
    if table.unit == "line" and plain(heading) not in ("", role) and not plain(heading).endswith("id"):
        log.warning(
            f"{table.origin}: {heading!r} was taken as the header; if it is an id, put {role!r} above it"
        )
    return table[role].texts().to_pylist()


def _read(source: Source, roles: tuple[str, ...], encoding: str) -> Table:
    report = Report()
    table = read_table(source, Kind("query", roles, is_query=True), Options(encoding=encoding), report)
    for warning in report.warnings:
        log.warning(warning)
    return table
