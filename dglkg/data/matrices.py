"""A data set's interactions and facts as sparse matrices, with a row or a column for each item."""

import numpy as np
import scipy.sparse as sp

from dglkg.data.numbering import Catalogue


def interaction_matrix(pairs: np.ndarray, weights: np.ndarray, catalogue: Catalogue) -> sp.csr_array:
    """[users, items], from distinct (user, item) pairs of node numbers and a weight for each."""
    places = pairs[:, 0], catalogue.columns(pairs[:, 1])
    return sp.csr_array((weights, places), shape=(catalogue.first_node, catalogue.size))


def fact_matrix(triples: np.ndarray, catalogue: Catalogue, n_nodes: int) -> sp.csr_array:
    """[items, nodes], with a 1 where any triple ties the item to the node, in either direction."""
    ends = np.concatenate([triples[:, [0, 2]], triples[:, [2, 0]]])
    items, others = ends[catalogue.holds(ends[:, 0])].T
    ties = sp.csr_array(
        (np.ones(len(items), bool), (catalogue.columns(items), others)), (catalogue.size, n_nodes)
    )
    return ties.astype(np.float32)
