"""What a prepared data set offers: looking up ids, moving rows between splits, and storage."""

from dataclasses import replace

import numpy as np
import pytest

from dglkg.data.dataset import SPLITS, Dataset
from dglkg.data.numbering import ITEM, USER
from dglkg.errors import DglkgError
from tests.data.views import frame, pairs

GRID = frame("user item", [(user, item) for user in range(5) for item in range(20)])
GENRES = frame("item genre", [(1, "x"), (2, "y")])


def weighted(data):
    """Each row's weight and time follow from its pair, so a row that loses its own is seen."""
    rows = {split: getattr(data, split) @ [100, 1] for split in SPLITS}
    extras = {split: {"weight": key.astype(np.float32), "time": -1.0 * key} for split, key in rows.items()}
    return replace(data, extras=extras)


def test_numbers_are_looked_up_as_tables_write_them():
    data = Dataset.from_tables(GRID)
    assert data.numbers(ITEM, ["7", 7, 7.0, np.int64(7), np.float32(7)]).tolist() == [12] * 5
    numbers, known, unknown = data.find(USER, [4, "7.0", 0, 9, 9])
    assert (numbers.tolist(), known.tolist(), unknown) == ([4, 0], [1, 0, 1, 0, 0], ["7.0", "9"])
    with pytest.raises(DglkgError, match=r"user '8' \(and 1 more\) is not in the data"):
        data.numbers(USER, [8, 9])


def test_moved_rows_keep_their_weights_and_times(tmp_path):
    data = weighted(Dataset.from_tables(GRID))
    merged = data.merged("valid")
    assert (pairs(merged, "train"), len(merged.valid)) == (pairs(data, "train", "valid"), 0)
    merged.with_validation(0.2, seed=1).save(tmp_path / "data")
    again = Dataset.load(tmp_path / "data")
    assert len(again.valid) == 18 and pairs(again, "test") == pairs(data, "test")
    for split in SPLITS:
        keys = getattr(again, split) @ [100, 1]
        assert keys.tolist() == sorted(keys) == again.weights(split).tolist() == list(-again.times(split))
    assert again.fingerprint != replace(again, extras={}).fingerprint


def test_validation_is_held_out_as_the_test_was():
    data = Dataset.from_tables(GRID, split="80/0/20", split_by="item").with_validation(0.25)
    assert len(set(data.valid[:, 1])) == 4 and not set(data.valid[:, 1]) & set(data.train[:, 1])


def test_without_facts_is_the_data_set_that_never_had_them():
    rich = Dataset.from_tables(GRID, items=GENRES, attributes="genre")
    assert rich.without_facts().fingerprint == Dataset.from_tables(GRID).fingerprint != rich.fingerprint
    assert (rich.weights() == 1).all() and rich.times() is None and rich.events() is None
