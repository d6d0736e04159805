"""A hybrid on a log with order and repeats."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.data.timeline import TRAIN, VALID
from dglkg.distributed.group import ALONE
from dglkg.errors import DglkgError
from dglkg.models.hybrid import training
from dglkg.models.hybrid.evidence import Evidence
from dglkg.models.hybrid.examples import Cut, earlier_cuts
from dglkg.models.hybrid.ranker import Examples
from dglkg.paths.count.route_counts import PathCounts, Reach
from dglkg.runs.run import Run
from dglkg.scoring.queries import Queries
from tests.hybrid.shop import settings

USERS, ITEMS, DAYS, DAY, START = 70, 60, 20, 86_400, 1_600_000_000


def orders(seed=0):
    """Each day a user buys the next item of a series, and on most days their staple. Some things go back."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(USERS):
        first, staple = rng.integers(ITEMS - 10), ITEMS - 1 - user % 10
        for day in range(DAYS):
            item, time = (first + day) % (ITEMS - 10), START + day * DAY + user
            rows += [(user, item, time, 1), *[(user, staple, time, 1)] * (rng.random() < 0.7)]
            if rng.random() < 0.05:
                rows.append((user, item, time + 3 * DAY + 100, -1))
    return pd.DataFrame(rows, columns=["user", "item", "timestamp", "quantity"]).query(
        f"timestamp < {START + DAYS * DAY}"
    )


def features(data):
    queries, counts = Queries.of_users(data, np.arange(USERS)), PathCounts(data)
    return Evidence(counts, {}).values(Reach(counts, queries), np.tile(np.arange(ITEMS), (USERS, 1)))


def last_moment(data, split):
    return data.timeline["time"][data.timeline["split"] == split].max()


@pytest.fixture(scope="module")
def data():
    return dglkg.Dataset.from_tables(orders(), split="90/5/5", split_by="date")


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """The run, and the data of each cut beside that which its KGAT had learned."""
    folder, cuts = tmp_path_factory.mktemp("events") / "run", []

    def recording(evidence, *others):
        cuts.append(SimpleNamespace(data=evidence.counts.routes.data, learned=evidence.models["kgat"].data))
        return Cut(evidence, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "LEAST_LISTS", 20)
        patch.setattr(training, "Cut", recording)
        dglkg.train(settings(cuts=4, ranker_steps=150), data, folder)
    return folder, cuts


def test_every_cut_and_its_model_know_only_what_came_before_its_targets(trained):
    cuts = sorted(trained[1], key=lambda cut: last_moment(cut.data, TRAIN))
    assert len(cuts) == 4 and len({id(cut.learned) for cut in cuts}) == 3
    for cut in cuts:
        first_target = cut.data.timeline["time"][cut.data.timeline["split"] == VALID].min()
        assert last_moment(cut.learned, TRAIN) <= last_moment(cut.data, TRAIN) < first_target
    for earlier, later in zip(cuts, cuts[1:], strict=False):
        assert last_moment(earlier.data, VALID) == last_moment(later.data, TRAIN)


@pytest.mark.parametrize("seed", range(3))
def test_moving_a_future_event_changes_no_feature(data, seed):
    log, rng = orders(), np.random.default_rng(seed)
    number = 1 + seed
    cut = earlier_cuts(data, 3, 0)[seed]
    is_future = log["timestamp"] > last_moment(cut, TRAIN)
    # Purchases go to other users and items, and returns come later or never. The cuts stay where they are.
    moved, is_return = log.copy(), log["quantity"] < 0
    for column in ("user", "item"):
        moved.loc[is_future & ~is_return, column] = rng.permutation(log.loc[is_future & ~is_return, column])
    moved.loc[is_future & is_return, "timestamp"] += 50
    other = earlier_cuts(dglkg.Dataset.from_tables(moved, split="90/5/5", split_by="date"), number, 0)[-1]
    assert not np.array_equal(cut.valid, other.valid)
    np.testing.assert_array_equal(features(cut), features(other))
    # They are the features of a log that ends at the cut, in which nothing has yet been sent back.
    np.testing.assert_array_equal(
        features(cut), features(dglkg.Dataset.from_tables(log[~is_future], split="100/0/0"))
    )


@pytest.mark.parametrize("method", ["last", "time"])
def test_a_split_of_each_users_latest_is_cut_again_in_the_same_way(method):
    data = dglkg.Dataset.from_tables(orders().query("quantity > 0"), split_by=method)
    (cut,) = earlier_cuts(data, 1, 0)
    assert cut.is_split_in_time and len(cut.timeline) == (data.timeline["split"] == TRAIN).sum()
    held = [(each.timeline["split"] == VALID).sum() for each in (cut, data)]
    assert held[0] == pytest.approx(held[1], rel=0.2)


def test_a_random_split_has_no_earlier_cuts():
    assert not earlier_cuts(dglkg.Dataset.from_tables(orders(), split_by="random"), 3, 0)


def test_one_run_serves_new_items_repeats_and_both(trained):
    model, log = dglkg.load(trained[0]), orders().query("quantity > 0")
    staple = {str(user): str(ITEMS - 1 - user % 10) for user in range(USERS)}
    latest = log[log["item"] < ITEMS - 10].groupby("user")["item"].last()
    following = {str(user): str((item + 1) % (ITEMS - 10)) for user, item in latest.items()}

    def share_with(wanted, k, **how):
        top = model.recommend(k=k, **how)
        return (top["item"] == top["user"].map(wanted)).sum() / USERS

    assert share_with(following, 1) > 0.9 and share_with(staple, 10) == 0
    assert share_with(staple, 1, only_seen=True) > 0.9
    assert min(share_with(each, 2, include_seen=True) for each in (following, staple)) > 0.9


def test_a_visitors_order_decides_what_comes_next(trained):
    model = dglkg.load(trained[0])
    assert [model.recommend(liked=items, k=1)["item"][0] for items in ([30, 10], [10, 30])] == ["11", "31"]


@pytest.mark.parametrize("part", ["time", "repeats"])
def test_a_part_that_is_left_out_gives_no_input(data, part):
    parts = {each.part for each in Evidence(PathCounts(data, [part]), {}).inputs}
    assert parts & {"time", "repeats"} == {"time", "repeats"} - {part}


def test_a_returned_item_is_no_candidate_and_a_repeat_is_a_hit(trained, data):
    model = dglkg.load(trained[0])._scorer
    cut, log = Cut(model.evidence, 40, 0, ALONE), orders()
    lists = Examples.joined(cut.examples(model.sources, 100))
    past = log[log["timestamp"] <= last_moment(data, TRAIN)]
    net = past.groupby(["user", "item"])["quantity"].sum()
    users, items = (
        np.array(data.ids.take(nodes.ravel()).to_pylist(), int)
        for nodes in np.broadcast_arrays(lists.users[:, None], data.catalogue.nodes(lists.columns))
    )
    had = net.reindex(list(zip(users, items, strict=True))).to_numpy()[lists.columns.ravel() >= 0]
    assert (net == 0).any() and not (had == 0).any()
    np.testing.assert_array_equal(lists.repeats[lists.columns >= 0], had > 0)
    assert (lists.hits & lists.repeats).any() and (lists.hits & ~lists.repeats).any()


def test_folding_in_fits_the_ranker_on_the_newest_events_and_reports_the_test_from_before(
    data, tmp_path, monkeypatch
):
    newest = []

    def recording(evidence, *others):
        newest.append(last_moment(evidence.counts.routes.data, VALID))
        return Cut(evidence, *others)

    monkeypatch.setattr(training, "Cut", recording)
    result = dglkg.train(settings(), data, tmp_path / "run", fold_in=True)
    assert newest == [last_moment(data, VALID), data.timeline["time"].max()]
    dglkg.train(settings(), data, tmp_path / "plain")
    assert result["test"] == pytest.approx(dglkg.load(tmp_path / "plain").evaluate()["metrics"])
    hidden = [Run.open(tmp_path / name).weights()["ranker/hidden"] for name in ("run", "plain")]
    assert not np.array_equal(*hidden)


def test_a_large_run_maps_its_routes_and_builds_nothing_to_serve(data, tmp_path, monkeypatch):
    dglkg.train(settings(), data, tmp_path / "small")
    expected = dglkg.load(tmp_path / "small").recommend(k=5, include_seen=True)
    monkeypatch.setattr(training, "is_large", lambda data: True)
    monkeypatch.setattr("dglkg.training.job.MAPPED_BYTES", 0)
    monkeypatch.setattr("dglkg.storage.arrays.LARGE_BYTES", 2**12)
    dglkg.train(settings(), data, tmp_path / "large")
    new_rows = pd.DataFrame({"user": "new", "item": [3, 4], "timestamp": START + DAYS * DAY, "quantity": 1})
    dglkg.update(tmp_path / "large", tmp_path / "updated", interactions=new_rows, epochs=1)

    for name in ("from_cells", "transposed", "nearby", "together"):
        monkeypatch.setattr(f"dglkg.paths.count.routes.{name}", None)
    pd.testing.assert_frame_equal(dglkg.load(tmp_path / "large").recommend(k=5, include_seen=True), expected)
    assert not dglkg.load(tmp_path / "updated").recommend("new", k=1)["fallback"].any()

    run = Run.open(tmp_path / "large")
    weights = run.weights()
    weights["path counts.users-columns"][0] = ITEMS
    with pytest.raises(DglkgError, match="do not fit"):
        run.spec.scorer(run.config, data, weights)
