"""The compiled path counts, against dense matrix products."""

import numpy as np
import pytest
import scipy.sparse as sp

from dglkg.paths.count.counts import SparseRows, excluding, follow, meet, strongest


def random_matrix(rows, columns, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.lognormal(0, 3, (rows, columns)) * (rng.random((rows, columns)) < 0.3)
    matrix[0] = 0
    return matrix.astype(np.float32)


def sparse(matrix):
    return SparseRows.of(sp.csr_array(np.asarray(matrix, np.float32)))


def dense(rows):
    return rows.to_scipy().toarray()


def test_following_hops_is_a_matrix_product():
    start, first, second = random_matrix(7, 30, 0), random_matrix(30, 40, 1), random_matrix(40, 9, 2)
    counts = follow(follow(sparse(start), sparse(first)), sparse(second))
    np.testing.assert_allclose(dense(counts), start @ first @ second, rtol=1e-5)


def test_meeting_gives_the_chosen_entries_of_the_product():
    start, back = random_matrix(7, 30, 0), random_matrix(20, 30, 1)
    ends = np.random.default_rng(2).integers(-1, 20, (7, 50))
    expected = np.take_along_axis(start @ back.T, ends, 1) * (ends >= 0)
    np.testing.assert_allclose(meet(sparse(start), sparse(back), ends), expected, rtol=1e-5)


def test_a_limit_keeps_the_edges_of_the_strongest_nodes_and_cuts_a_hub_short():
    hop = np.zeros((3, 1000))
    hop[0], hop[1, 990:], hop[2, 980:985] = 1, 1, 1
    counts = dense(follow(sparse([[0.1, 4, 2], [0, 0, 3]]), sparse(hop), limit=20))
    expected = np.zeros((2, 1000))
    expected[0, 990:], expected[0, 980:985], expected[0, :5], expected[1, 980:985] = 4, 2, 0.1, 3
    np.testing.assert_allclose(counts, expected)


@pytest.mark.parametrize("k", [1, 5, 500])
def test_strongest_agrees_with_a_stable_sort(k):
    matrix = random_matrix(6, 200, 0).round()
    best = strongest(sparse(matrix), k)
    for row, values in enumerate(matrix):
        expected = np.argsort(-values, kind="stable")[: min(k, np.count_nonzero(values))]
        assert best.row(row)[0].tolist() == expected.tolist()
        assert best.row(row)[1].tolist() == values[expected].tolist()


def test_excluding_zeroes_the_cells_that_the_other_matrix_has():
    matrix, excluded = random_matrix(7, 30, 0), random_matrix(7, 30, 1)
    kept = dense(excluding(sparse(matrix), sparse(excluded)))
    np.testing.assert_array_equal(kept, np.where(excluded > 0, 0, matrix))


def test_shapes_that_would_read_out_of_bounds_are_refused():
    rows = sparse(np.ones((1, 3)))
    with pytest.raises(ValueError, match="hop"):
        follow(rows, sparse(np.ones((2, 3))))
    with pytest.raises(ValueError, match="ends"):
        meet(rows, sparse(np.ones((2, 3))), np.array([[2]]))
    with pytest.raises(ValueError, match="shape"):
        excluding(rows, sparse(np.ones((2, 3))))
