"""FMG's meta-graphs, and the matrices of path counts along them.

A meta-graph is a list of relations. With P the interactions, its counts are:

- P A Aᵀ, where A ties items to the values of a relation. For the relation `interact` that is P Pᵀ P.
- S P, where S ties users to users, as friends.
- U Uᵀ P, where U ties users to the values of a relation.

With several relations a path must share a value of each, which gives P (A₁A₁ᵀ ⊙ A₂A₂ᵀ).
"""

from functools import reduce

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT
from dglkg.errors import DglkgError
from dglkg.paths.count.counts import SparseRows, follow, strongest
from dglkg.scoring.lists import batches, cells, rows_at_once


def default_meta_graphs(data: Dataset, count: int) -> tuple[tuple[str, ...], ...]:
    """Shared users; each of the `count` most shared relations; and the first two about items together."""
    shared, about_items = {}, set()
    for name in data.relations[INTERACT + 1 :]:
        ties, is_about_items = _ties(data, name)
        if is_about_items or not _is_friendship(data, ties):
            ties = sp.csr_array(ties * (ties.sum(0) > 1))
            ties.eliminate_zeros()
        if ties.nnz:
            shared[name] = ties
        if is_about_items:
            about_items.add(name)
    chosen: list[str] = []
    for name in sorted(shared, key=lambda name: -np.count_nonzero(np.diff(shared[name].indptr))):
        if len(chosen) < count and not any(_repeats(shared[name], shared[other]) for other in chosen):
            chosen.append(name)
    both = tuple(name for name in chosen if name in about_items)[:2]
    return (data.relations[INTERACT],), *((name,) for name in chosen), *([both] if len(both) == 2 else [])


def _repeats(ties: sp.csr_array, earlier: sp.csr_array) -> bool:
    """Whether nearly all these ties are among the earlier ones, as when a graph also stores the inverse."""
    return ties.shape == earlier.shape and (ties * earlier).sum() > 0.9 * ties.nnz


def check_meta_graph(data: Dataset, relations: tuple[str, ...]) -> None:
    for name in relations:
        if name not in data.relations:
            raise DglkgError(
                f"meta_graphs names {name!r}, and the data's relations are {', '.join(data.relations)}"
            )
    if len({_ties(data, name)[1] for name in relations}) > 1:
        raise DglkgError(f"the meta-graph {list(relations)} joins a relation of items with one of users")


def path_counts(data: Dataset, relations: tuple[str, ...], power: float, kept: int) -> sp.csr_array:
    """[users, items]: each user's `kept` largest counts along the meta-graph."""
    first, *others = _hops(data, relations, power)
    hops, found = [SparseRows.of(hop) for hop in others], []
    for block in batches(data.n_users, rows_at_once(max(data.n_users, data.n_items))):
        found.append(strongest(reduce(follow, hops, SparseRows.of(first[block])), kept).to_scipy())
    return sp.vstack(found, format="csr")


def _hops(data: Dataset, relations: tuple[str, ...], power: float) -> list[sp.csr_array]:
    """The matrices whose product is the counts."""
    branches, is_about_items = zip(*(_ties(data, name) for name in relations), strict=True)
    ties = reduce(_value_pairs, branches)

    def discounted(matrix: sp.sparray) -> sp.csr_array:
        """Each column divided by its number of entries, to the power."""
        degrees = np.maximum(matrix.sign().sum(0), 1.0)
        return sp.csr_array(matrix * degrees**-power)

    if is_about_items[0]:
        return [data.history, discounted(discounted(ties.T).T), discounted(ties.T)]
    if len(relations) == 1 and _is_friendship(data, ties):
        return [ties[:, : data.n_users], discounted(data.history)]
    return [discounted(ties), ties.T.tocsr(), discounted(data.history)]


def _ties(data: Dataset, relation: str) -> tuple[sp.csr_array, bool]:
    """A 1 for each tie of the relation, in either direction, and whether the relation is about items.

    The matrix is [items, nodes] if the relation touches any item, and otherwise [users, nodes].
    """
    number = data.relations.index(relation)
    ends = data.train if number == INTERACT else data.triples[data.triples[:, 1] == number][:, [0, 2]]
    ties = sp.csr_array((np.ones(len(ends), np.float32), tuple(ends.T)), (data.n_nodes, data.n_nodes))
    ties = (ties + ties.T).sign()
    of_items = ties[data.catalogue.rows]
    return (of_items, True) if of_items.nnz else (ties[: data.n_users], False)


def _is_friendship(data: Dataset, user_ties: sp.csr_array) -> bool:
    return bool((user_ties.indices < data.n_users).any())


def _value_pairs(first: sp.csr_array, second: sp.csr_array) -> sp.csr_array:
    """A matrix C with a column for each pair of values that some row has, so that C Cᵀ = A Aᵀ ⊙ B Bᵀ."""
    rows, first_values = cells(first)
    entries, second_values = cells(second[rows])
    pairs, columns = np.unique(first_values[entries] * second.shape[1] + second_values, return_inverse=True)
    ones = np.ones(len(columns), np.float32)
    return sp.csr_array((ones, (rows[entries], columns)), (first.shape[0], max(len(pairs), 1)))
