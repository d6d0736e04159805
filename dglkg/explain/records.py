"""The one kind of explanation that both models give."""

from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

_TEXTS = pa.list_(pa.string())
_REASON = {
    "weight": pa.float64(),
    **dict.fromkeys(("nodes", "types", "names", "relations"), _TEXTS),
    "inverse": pa.list_(pa.bool_()),
    "sentence": pa.string(),
}
# The columns that explanations add to a table.
TABLE_TYPES = {"reason": pa.string(), "paths": pa.list_(pa.struct(_REASON))}


@dataclass(frozen=True)
class Reason:
    """One path from the user to the item. `relations` and `inverse` have an entry a hop."""

    weight: float  # KPRN: its share of the pooled score. KGAT: the product of its attention
    nodes: list[str]
    types: list[str]
    names: list[str]  # the id where a node has no name
    relations: list[str]
    inverse: list[bool]  # the stored triple is (next node, relation, this node)
    sentence: str


@dataclass(frozen=True)
class Explanation:
    """Why `item` suits `user`. `paths` is empty where none joins them, and `text` then says so."""

    user: str
    item: str
    name: str  # the item's
    score: float
    model: str  # whose paths these are: "kgat" or "kprn"
    paths: list[Reason]

    @property
    def text(self) -> str:
        return "; ".join(path.sentence for path in self.paths) or "no path joins this user to this item"

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "text": self.text}
