"""Ids, and how nodes and relations are numbered. Every conversion between numberings is here.

Nodes are numbered users first, then items, then the other entities. A score matrix has a *column* for
each item, counted from 0. In the graph, each stored relation has two *directed relations*: itself, and
its inverse. The functions work alike on integers, NumPy arrays and tensors.
"""

from typing import Any, NamedTuple

import numpy as np

USER, ITEM = 0, 1  # node types
INTERACT = 0  # the stored relation from a user to an item in their history
GUEST = "(guest) "  # The id of a user who is known only by a basket is this, and then the basket's id.
FRIEND = "friend"  # The relation that `prepare --friends` makes. It holds both ways, however it is stored.


class Catalogue(NamedTuple):
    """Converts between the items' node numbers and their columns."""

    first_node: int  # the number of the first item, which is also the number of users
    size: int

    @property
    def node_range(self) -> range:
        return range(self.first_node, self.first_node + self.size)

    @property
    def rows(self) -> slice:
        """The items' rows in an array that has a row for each node."""
        return slice(self.first_node, self.first_node + self.size)

    def columns(self, nodes: Any) -> Any:
        return nodes - self.first_node

    def nodes(self, columns: Any) -> Any:
        return columns + self.first_node

    def holds(self, nodes: Any) -> Any:
        """Which of these nodes are items."""
        return (nodes >= self.first_node) & (nodes < self.first_node + self.size)


def encode_relation(relation: Any, inverse: Any = False) -> Any:
    """The directed relation for a stored relation, followed from head to tail or, if `inverse`, back."""
    return 2 * relation + inverse


def decode_relation(directed: Any) -> tuple[Any, Any]:
    """The stored relation, and whether this is its inverse. Padding (-1) gives the relation -1."""
    return directed >> 1, (directed & 1) == 1


def reverse_relation(directed: Any) -> Any:
    """The directed relation that leads back along the same triple."""
    return directed ^ 1


LIKES, LIKED_BY = encode_relation(INTERACT), encode_relation(INTERACT, inverse=True)


def id_text(value: Any) -> str:
    """The id as a table would give it: 7, 7.0 and " 7" are all "7", while the text "7.0" stays as it is."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()
