"""Arrays and tables that go to a mapped file when they are large."""

import tempfile

import numpy as np
import pyarrow as pa
import pytest

from dglkg.storage import arrays
from dglkg.storage.arrays import joined, joined_table, mapped

ROWS = np.arange(3_000, dtype=np.int32).reshape(-1, 3)


def is_mapped(array):
    return isinstance(array.base, np.memmap)


@pytest.mark.parametrize("whole", [ROWS, ROWS[:, 1], ROWS.T, ROWS % 2 == 0])
@pytest.mark.parametrize("excess", [0, 1, 2_000])
def test_only_an_array_over_the_limit_is_mapped(whole, excess, monkeypatch, tmp_path):
    monkeypatch.setattr(arrays, "LARGE_BYTES", whole.nbytes - excess)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = joined(np.split(whole, [0, 1, 1, 700, len(whole)]))
    assert result.dtype == whole.dtype and np.array_equal(result, whole)
    assert is_mapped(result) == bool(excess) and result.flags.writeable and not any(tmp_path.iterdir())


@pytest.mark.parametrize("rows", [ROWS[:0], ROWS])
def test_a_named_file_is_npy_and_does_not_change_with_its_array(rows, tmp_path):
    path = tmp_path / "rows.npy"
    for result in joined([rows[:1], rows[1:]], path), mapped(path):
        assert np.array_equal(result, rows)
        result[:] = -1
    assert np.array_equal(np.load(path), rows)


def test_the_first_piece_gives_the_type_even_if_it_is_empty():
    assert joined([np.empty(0, np.int32), np.arange(3)]).dtype == np.int32


@pytest.mark.parametrize(("limit", "is_held"), [(10**6, True), (5_000, False)])
def test_a_large_table_takes_no_memory(limit, is_held, monkeypatch):
    def batches():
        for start in range(0, 10_000, 100):
            yield pa.record_batch({"n": range(start, start + 100), "text": ["a", None] * 50})

    monkeypatch.setattr(arrays, "LARGE_BYTES", limit)
    wanted = pa.Table.from_batches(batches())
    before = pa.total_allocated_bytes()
    table = joined_table(batches(), wanted.schema)
    assert table == wanted and (pa.total_allocated_bytes() - before > 50_000) == is_held
