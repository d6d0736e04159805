"""The lists that a trained model is asked about: pairs, users and candidate items."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from dglkg.data.columns import find_columns, missing_columns, no_such_column
from dglkg.data.database import open_database
from dglkg.data.kinds import Kind, plain
from dglkg.data.numbering import id_text
from dglkg.data.options import Options
from dglkg.data.read.cells import WHOLE
from dglkg.data.read.reader import read_table
from dglkg.data.read.table import ReadRequest
from dglkg.data.read.typed import as_text, with_named_index
from dglkg.data.report import Report
from dglkg.errors import DglkgError
from dglkg.progress import log
from dglkg.storage import PathLike


def read_pairs(
    source: pd.DataFrame | PathLike | Iterable[Sequence[Any]], encoding: str = "utf-8"
) -> pd.DataFrame:
    """The columns `user` and `item` as text, with the source's order and repeats."""
    if isinstance(source, pd.DataFrame | str | os.PathLike):
        users, items = _read(source, ("user", "item"), encoding)
    else:
        pairs = list(source)
        if any(isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2 for pair in pairs):
            raise DglkgError("give pairs as a data frame, a path or a list of (user, item) tuples")
        users = _texts([pair[0] for pair in pairs], "user")
        items = _texts([pair[1] for pair in pairs], "item")
    return pd.DataFrame({"user": users, "item": items}, dtype=object)


def read_lists(source: pd.DataFrame | PathLike, encoding: str = "utf-8") -> pd.DataFrame:
    """The columns `user`, `item` and `score`, which is from the source's rank, its score or its order."""
    kind = Kind("lists", ("user", "item"), ("rank", "score"), is_query=True)
    with open_database() as database:
        table = read_table(source, ReadRequest(database, kind, Options(encoding=encoding), Report()))
        order = next((role for role in kind.optional if table.has(role)), "row")
        rows = database.rows(f'SELECT "user", item, TRY_CAST("{order}" AS DOUBLE), row FROM {table.view}')
        frame = pd.DataFrame(rows, columns=["user", "item", "score", "row"]).astype({"score": float})
        if len(bad := frame["row"][frame["score"].isna()]):
            raise DglkgError(f"{table.where(int(bad.min()))} has a {order} that is not a number")
    return frame.drop(columns="row").assign(score=frame["score"] * (1 if order == "score" else -1))


def read_ids(
    source: pd.DataFrame | PathLike | Iterable[Any], role: str, encoding: str = "utf-8"
) -> list[str]:
    """The ids of users or items, in the source's order. A file of one id a line needs no header."""
    if isinstance(source, pd.DataFrame | str | os.PathLike):
        ids = _read(source, (role,), encoding)[0]
    else:
        ids = _texts(source, role)
    return [text[:-2] for text in ids] if all(re.fullmatch(WHOLE, text) for text in ids) else ids


def _texts(ids: Iterable[Any], role: str) -> list[str]:
    texts = ["" if pd.isna(one) is True else id_text(one) for one in ids]
    if "" in texts:
        raise DglkgError(f"the query table, row {texts.index('') + 1} has no {role}; fill or remove the row")
    return texts


def _read(source: pd.DataFrame | PathLike, roles: tuple[str, ...], encoding: str) -> list[list[str]]:
    kind = Kind("query", roles, is_query=True)
    if isinstance(source, pd.DataFrame):
        return _read_frame(with_named_index(source), kind)
    with open_database() as database:
        request = ReadRequest(database, kind, Options(encoding=encoding), Report())
        table = read_table(source, request)
        columns = [database.column(f'SELECT "{role}" FROM {table.view}') for role in roles]
    heading = table.parts[0].heading(roles[0])
    is_surely_header = plain(heading).endswith("id") or plain(heading) in ("", *roles)
    if len(roles) == 1 and table.parts[0].is_text and not is_surely_header:
        log.warning(
            f"{table.origin}: {heading!r} was taken as the header; if it is an id, put {roles[0]!r} above it"
        )
    for warning in request.report.warnings:
        log.warning(warning)
    return columns


def _read_frame(frame: pd.DataFrame, kind: Kind) -> list[list[str]]:
    """Opening a database would take longer than answering a small query, so a frame goes without."""
    header, origin = [str(name) for name in frame.columns], "the query table"
    places = find_columns(kind, header, {}, origin)
    if missing_columns(kind, places):
        raise no_such_column(kind, header, places, origin)
    texts = {
        role: as_text(frame.iloc[:, places[role]], True, f"{origin}: column {role!r}") for role in kind.roles
    }
    return [_texts(cells.to_pylist(), role) for role, cells in texts.items()]
