"""A table in memory: columns of text, each kept as its distinct values and a code for every row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
BATCH_BYTES = 200_000_000


@dataclass(frozen=True)
class Column:
    values: pa.Array  # an empty cell is ""
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[str] | pa.Array) -> "Column":
        builder = ColumnBuilder()
        builder.add(cells)
        return builder.finish()

    def __getitem__(self, rows: np.ndarray) -> "Column":
        return Column(self.values, self.codes[rows])

    def texts(self) -> pa.Array:
        return self.values.take(self.codes)

    def distinct(self) -> pa.Array:
        return self.values.filter(pa.array(np.bincount(self.codes, minlength=len(self.values)) > 0))

    def places(self, ids: pa.Array) -> np.ndarray:
        """Each row's place in `ids`, or -1."""
        return places(self.values, ids)[self.codes]

    def equals(self, text: str) -> np.ndarray:
        return self.codes == pc.index(self.values, text).as_py()


class ColumnBuilder:
    """Codes cells in large batches: small ones hash most values twice, and one alone holds all the text."""

    def __init__(self) -> None:
        self._waiting: list[pa.Array] = []
        self._values: list[pa.Array] = []
        self._codes: list[np.ndarray] = []

    def add(self, cells: Sequence[str] | pa.Array) -> None:
        self._waiting.append(cells.fill_null("") if isinstance(cells, pa.Array) else pa.array(cells, TEXT))
        if sum(chunk.nbytes for chunk in self._waiting) > BATCH_BYTES:
            self._code()

    def finish(self) -> Column:
        self._code()
        merged = pc.utf8_trim_whitespace(pa.concat_arrays(self._values)).dictionary_encode()
        return Column(merged.dictionary, merged.indices.to_numpy()[np.concatenate(self._codes)])

    def _code(self) -> None:
        coded = pa.concat_arrays([pa.array([], TEXT), *self._waiting]).dictionary_encode()
        self._waiting.clear()
        self._codes.append(coded.indices.to_numpy() + sum(map(len, self._values)))
        self._values.append(coded.dictionary)


def places(texts: pa.Array, ids: pa.Array) -> np.ndarray:
    return pc.index_in(texts, ids).fill_null(-1).to_numpy()


def sorted_ids(groups: Iterable[pa.Array]) -> pa.Array:
    """The distinct texts, in an order that no file's row order affects. Whole numbers come ascending."""
    ids = pa.chunked_array(list(groups), TEXT).unique()
    keys = pa.table({"length": pc.binary_length(ids), "text": ids})
    return ids.take(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]))


@dataclass(frozen=True)
class Table:
    origin: str  # the file's path, or words for a data frame
    columns: Mapping[str, Column]  # by role
    lines: np.ndarray  # where each row stands in its origin, from 1
    unit: str = "line"
    headings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, origin: str, lines: Sequence[int], **cells: Sequence[str]) -> "Table":
        columns = {role: Column.of(texts) for role, texts in cells.items()}
        return cls(origin, columns, np.asarray(lines, dtype=np.uint32))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, role: str) -> Column:
        return self.columns[role]

    def keep(self, rows: np.ndarray) -> "Table":
        if rows.all():
            return self
        columns = {role: column[rows] for role, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def where(self, rows: np.ndarray) -> str:
        """The place of the first of these rows, for a message."""
        return f"{self.origin}, {self.unit} {self.lines[rows.argmax()]}"
