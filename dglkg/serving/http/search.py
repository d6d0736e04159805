"""What the page offers to choose from: items by their names, and the values that rules can name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from dglkg.scoring.pieces import item_totals
from dglkg.serving.rules import ItemValues


class Match(BaseModel):
    item: str
    name: str


class Matches(BaseModel):
    items: list[Match]


class Relations(BaseModel):
    relations: list[str]


class Search:
    def __init__(self, values: ItemValues) -> None:
        self.values, self.data = values, values.data
        data = self.data
        self.nodes = data.catalogue.nodes(np.argsort(-item_totals(data).weights, kind="stable"))
        names, ids = (column.take(self.nodes).cast(pa.large_string()) for column in (data.names, data.ids))
        space = pa.scalar(" ", pa.large_string())
        self.texts = pc.utf8_lower(pc.binary_join_element_wise(names.fill_null(""), ids, space))

    def items(self, text: str, k: int, is_unlisted: np.ndarray) -> Matches:
        """Items by words in their names or ids. `is_unlisted` marks the columns of those to leave out."""
        nodes, texts = self.nodes, self.texts
        for word in set(pc.utf8_lower(text).as_py().split()):
            matches = pc.match_substring(texts, word)
            nodes, texts = nodes[matches.to_numpy(zero_copy_only=False)], texts.filter(matches)
        nodes = nodes[~is_unlisted[self.data.catalogue.columns(nodes)]][:k]
        found = zip(self.data.ids.take(nodes).to_pylist(), self.data.labels(nodes), strict=True)
        return Matches(items=[Match(item=item, name=name) for item, name in found])

    def relations(self, hidden: list[str]) -> Relations:
        """The relations that a rule can name, without those that the server hides."""
        return Relations(relations=[name for name in self.values.relations if name not in hidden])
