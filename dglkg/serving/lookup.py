"""Between the user's own ids and the numbers that a model works with."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.arguments import Ids, id_list
from dglkg.data.dataset import Dataset
from dglkg.data.numbering import ITEM, USER
from dglkg.errors import DglkgError, option
from dglkg.scoring.lists import Lists
from dglkg.scoring.queries import Queries

# The type that this version of pandas gives to a column of text.
_TEXT = pd.Series([], dtype=str).dtype


class Askers(NamedTuple):
    """A batch of people to make lists for. A request needs at most one of the two matrices."""

    ids: list[str]
    queries: Queries
    seen: Callable[[], sp.csr_array]  # in any split, or since
    liked: Callable[[], sp.csr_array]  # the same for what they like, which may be more than the queries hold
    latest: np.ndarray = np.zeros(0, int)  # for one person, the columns of their likes since training

    def adding(self, columns: np.ndarray) -> "Askers":
        """This one person, after they have also liked these items, in this order."""
        query, latest = self.queries.adding(columns), np.append(self.latest, columns)
        return Askers(
            self.ids, query, lambda: self.seen() + query.visit, lambda: self.liked() + query.visit, latest
        )


class Lookup:
    """Finds the ids of one request. An unknown id is an error, or is skipped and kept in `unknown`."""

    def __init__(self, data: Dataset, skip_unknown: bool | None) -> None:
        """`skip_unknown` is None for a request that has no such option."""
        self.data, self.skip_unknown = data, skip_unknown
        self.unknown: dict[str, None] = {}  # each once, in the order in which they were met
        # Users with events that the run has not learned. `find` gives them numbers that no stored user has.
        self.changed: dict[int, Askers] = {}

    def unlisted(self) -> np.ndarray | None:
        """A mask of the items that no list may hold, if there are any."""
        return self.data.is_retired if "retired" in self.data.tables else None

    def users(self, ids: Ids) -> np.ndarray:
        """The numbers of these users."""
        return self.find(USER, ids)[0]

    def columns(self, ids: Ids) -> np.ndarray:
        """The columns of these items."""
        return self.data.catalogue.columns(self.find(ITEM, ids)[0])

    def mask(self, ids: Ids) -> np.ndarray:
        """For each item of the catalogue, whether it is one of these."""
        mask = np.zeros(self.data.n_items, bool)
        mask[self.columns(ids)] = True
        return mask

    def find(self, node_type: int, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """The node numbers of the known ids, and for each id given whether it is known."""
        numbers, known, unknown = self.data.find(node_type, id_list(ids))
        if unknown:
            self.skip(unknown, self.data.not_found(node_type, unknown))
        return numbers, known

    def skip(self, unknown: list[str], problem: str) -> None:
        """Note that these ids are unknown, or raise `problem` if the request does not allow that."""
        if not self.skip_unknown:
            advice = f"; {option('skip_unknown', True)} goes on without what is unknown"
            raise DglkgError(problem + ("" if self.skip_unknown is None else advice))
        self.unknown |= dict.fromkeys(unknown)


def list_columns(data: Dataset, heading: str, askers: list[str], lists: Lists) -> dict[str, object]:
    """The columns of a table with a row for each entry. The first, `heading`, says whose list it is."""
    rows, places = (lists.columns >= 0).nonzero()
    # For a short list, reading the texts one by one is faster than Arrow's `take`.
    nodes = data.catalogue.nodes(lists.columns[rows, places]).tolist()
    ids, names = ([texts[node].as_py() for node in nodes] for texts in (data.ids, data.names))
    labels = [item if name is None else name for item, name in zip(ids, names, strict=True)]
    return {
        heading: pd.array([askers[row] for row in rows.tolist()], _TEXT),
        "rank": places + 1,
        "item": pd.array(ids, _TEXT),
        "name": pd.array(labels, _TEXT),
        "score": lists.scores[rows, places].astype(np.float64),
    }


def table(columns: dict[str, object], lookup: Lookup) -> pd.DataFrame:
    """A data frame of these columns, with the skipped ids in `attrs["unknown"]` if skipping was asked for."""
    # Working out the type of the headings is most of the cost of a small frame, so that is done only once.
    frame = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    frame.columns = _headings(*columns).view()
    if lookup.skip_unknown:
        frame.attrs["unknown"] = list(lookup.unknown)
    return frame


@cache
def _headings(*names: str) -> pd.Index:
    return pd.Index(names)
