"""Approximate search for one query in a large catalogue: faiss proposes items, and we score them exactly.

Each item is stored as its cluster and a 4-bit code for each two columns of its offset from the cluster's
centre. Every cluster is searched, since skipping some loses the best items where vectors are nearly random.
The centres are there to keep the offsets small: without them, 16 codes are too few for a column of
popularity with a wide range, or to tell apart the items of a tight group.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np

from dglkg.compiled import VECTORISED, compiled
from dglkg.scoring.lists import Lists, batches

LEAST_ITEMS = 300_000
CLUSTERS = 256
SAMPLE = 2**14
ROWS_AT_ONCE = 2**15
# How many items to propose at least, and how many more for each place in the list.
PROPOSALS, PROPOSALS_EACH = 700, 10
# It is quicker to score every item than to pick out more than this share of them.
LARGEST_SHARE = 0.1


def is_worth_indexing(items: int) -> bool:
    return items >= LEAST_ITEMS and find_spec("faiss") is not None


@contextmanager
def one_thread() -> Iterator[None]:
    """A process that has started OpenMP's threads cannot fork safely. torch may share this setting."""
    import faiss

    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


class Index:
    @one_thread()
    def __init__(self, items: np.ndarray, scales: np.ndarray | None = None) -> None:
        """`items` is [items, width], in float32, and is read in pieces. `scales` multiplies each row."""
        import faiss

        def rows(which: np.ndarray | slice) -> np.ndarray:
            return in_pairs(items[which] if scales is None else items[which] * scales[which, None])

        self.items, self.scales = items, scales
        # The last column may be popularity. Its rare high values fill the lists, so they need centres too.
        popular = np.argsort(items[:, -1], kind="stable")[-SAMPLE // 4 :]
        sample = rows(np.union1d(popular, np.random.default_rng(0).integers(len(items), size=SAMPLE)))
        width = sample.shape[1]
        centres = faiss.IndexFlat(width, faiss.METRIC_L2)
        self.codes = faiss.IndexIVFPQFastScan(
            centres, width, CLUSTERS, width // 2, 4, faiss.METRIC_INNER_PRODUCT
        )
        self.codes.by_residual, self.codes.cp.spherical = True, False
        self.codes.train(sample)
        for block in batches(len(items), ROWS_AT_ONCE):
            self.codes.add(rows(block))
        # An item belongs to the nearest centre, but a query needs its product with each.
        centres.metric_type = faiss.METRIC_INNER_PRODUCT

    @one_thread()
    def top(
        self, query: np.ndarray, excluded: np.ndarray, allowed: np.ndarray | None, k: int
    ) -> Lists | None:
        """Like `Scan.top`, or None if it is quicker to score every item."""
        import faiss

        is_open = np.ones(len(self.items), bool) if allowed is None else allowed.copy()
        is_open[excluded] = False
        # Selective rules slow faiss down, and leave few enough items to score them all.
        n_open, depth = np.count_nonzero(is_open), PROPOSALS + PROPOSALS_EACH * int(k)
        if n_open <= max(depth, LARGEST_SHARE * len(is_open)):
            return self._best(query, np.flatnonzero(is_open), k)

        asked, bits = in_pairs(query[None]), np.packbits(is_open, bitorder="little")
        # The type stubs of faiss lack these two constructors.
        only_open = faiss.SearchParametersIVF(sel=faiss.IDSelectorBitmap(bits), nprobe=CLUSTERS)  # type: ignore
        (rough,), (columns,) = self.codes.search(asked, depth, params=only_open)
        if columns.min() < 0:  # faiss never proposes an item whose rough score is the least possible.
            return None
        scores = self._scores(query, columns)
        # The proposals show how wrong a rough score can be, so any above this floor may be among the best.
        floor = np.sort(scores)[-max(k, 10)] - np.quantile(abs(scores - rough), 0.995)
        if floor >= rough.min():
            return Lists(columns[None], scores[None]).best(k)
        columns = self.codes.range_search(asked, float(floor), params=only_open)[2]
        # Finding fewer than before means that rough scores are too coarse to tell the floor from the last.
        return self._best(query, columns, k) if len(columns) >= depth else None

    def _best(self, query: np.ndarray, columns: np.ndarray, k: int) -> Lists | None:
        if len(columns) > LARGEST_SHARE * len(self.items):
            return None
        scores = self._scores(query, columns)
        is_best = scores >= np.sort(scores)[-k:].min(initial=np.inf)
        return Lists(columns[None, is_best], scores[None, is_best]).best(k)

    def _scores(self, query: np.ndarray, columns: np.ndarray) -> np.ndarray:
        scores = _products(self.items, columns, query)
        return scores if self.scales is None else scores * self.scales[columns]


def in_pairs(vectors: np.ndarray) -> np.ndarray:
    """With zeros added to an odd width, which gives the last column a code of its own."""
    return np.pad(vectors, ((0, 0), (0, vectors.shape[1] % 2)))


@compiled(fastmath=VECTORISED)
def _products(items: np.ndarray, columns: np.ndarray, query: np.ndarray) -> np.ndarray:
    """`items[columns] @ query`, without a copy of those rows."""
    products = np.empty(len(columns), np.float32)
    for number, column in enumerate(columns):
        product = np.float32(0)
        for place in range(len(query)):
            product += query[place] * items[column, place]
        products[number] = product
    return products
