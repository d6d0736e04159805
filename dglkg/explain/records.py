"""The one kind of explanation that every model gives."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

_TEXTS = pa.list_(pa.string())
_REASON_TYPES = {
    "weight": pa.float64(),
    **dict.fromkeys(("nodes", "types", "names", "relations"), _TEXTS),
    "inverse": pa.list_(pa.bool_()),
    "sentence": pa.string(),
    "count": pa.int64(),
    "share": pa.float64(),
    **dict.fromkeys(("captions", "labels"), _TEXTS),
}
# The columns that explanations add to a table.
TABLE_TYPES = {"reason": pa.string(), "paths": pa.list_(pa.struct(_REASON_TYPES))}


@dataclass(frozen=True)
class Reason:
    """A real path from the user to the item. It also stands for the paths that read the same."""

    weight: float
    """The sum of the weights of the model's paths that differ from this one only in their other users."""
    nodes: list[str]
    """The id of each node, from the user to the item. Unnamed people have their caption instead."""
    types: list[str]
    names: list[str]
    """Each node's name, or its id where it has none."""
    relations: list[str]
    """The relation of each hop."""
    inverse: list[bool]
    """For each hop, whether the stored triple is (next node, relation, this node)."""
    sentence: str
    count: int
    """How many paths of the graph this one stands for, itself included."""
    share: float
    """`weight` as a share, from 0 to 1, of the weight of all the paths that were found for the item."""
    captions: list[str]
    """What to call each node in a drawing, such as "you", "Alien" and "42 people"."""
    labels: list[str]
    """What to write on each hop's arrow, such as "bought" and "director"."""

    @property
    def percent(self) -> str:
        """`share` as a reader would like it, such as "12%"."""
        return "<1%" if self.share < 0.01 else f"{self.share:.0%}"


@dataclass(frozen=True)
class Explanation:
    """Why an item suits a user."""

    user: str
    item: str
    name: str
    """The item's name."""
    score: float
    model: str
    """The model whose paths these are."""
    paths: list[Reason]
    """The reasons, the most telling first."""
    weight_meaning: str = ""
    """A sentence on what the paths' weights are."""
    fallback: bool = False
    """The model knows nothing about the user, who got a popular item."""
    borrowed: bool = False
    """The paths are evidence from the graph, and did not come from the model that gave the score."""
    note: str = ""
    """What is said in place of reasons when `paths` is empty."""
    show_users: bool = False
    """The reasons may name other users, so they are not for customers."""

    @property
    def text(self) -> str:
        """The whole explanation as one line."""
        return "; ".join(path.sentence for path in self.paths) or self.note

    def anonymous(self) -> "Explanation":
        """This explanation without the reasons that name other users, which only `show_users` gives."""
        if not self.show_users:
            return self
        unnamed = [path for path in self.paths if "user" not in path.types[1:]]
        return replace(self, paths=unnamed, show_users=False)

    def to_dict(self) -> dict[str, Any]:
        """The fields and `text`, ready for JSON."""
        return {**vars(self), "paths": [dict(vars(path)) for path in self.paths], "text": self.text}
