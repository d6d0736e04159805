"""An ordered KPRN: the times on its paths, and that its training sees nothing of the future."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import dglkg
from dglkg.data.timeline import TEST
from dglkg.distributed.group import connect
from dglkg.models.kprn.scorer import KPRNScorer
from dglkg.models.kprn.starting_weights import starting_weights
from dglkg.models.kprn.timing import GAPS, OCTAVES, UNTIMED, Recent
from dglkg.models.kprn.trainer import KPRNTrainer
from dglkg.scoring.history import History
from dglkg.scoring.pieces import usual_gap
from dglkg.scoring.queries import Queries
from tests.support import small

DATE, ITEMS, EACH = 1.7e9, 20, 8


def log(dated):
    """Each user's likes in order. With dates, some are of one moment."""
    random, rows = np.random.default_rng(0), []
    for user in range(30):
        times = DATE + 3_600 * np.sort(random.integers(40, size=EACH)) if dated else 1 + np.arange(EACH)
        items = random.choice(ITEMS, EACH, replace=False)
        rows += [(f"u{user:02}", f"i{item:02}", time) for item, time in zip(items, times, strict=True)]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp"])


def prepared(events, **tables):
    facts = [(f"i{item:02}", "kind", f"k{item % 4}") for item in range(ITEMS)]
    triples = pd.DataFrame(facts, columns=["head", "relation", "tail"])
    return dglkg.Dataset.from_tables(events, triples=triples, **tables or {"split": "100/0/0"})


def untrained(data, **settings):
    config = small("kprn", **settings).fitted_to(data)
    weights = {name: tensor.numpy() for name, tensor in starting_weights(config, data).items()}
    return KPRNScorer(config, data, weights)


@pytest.mark.parametrize("dated", [True, False])
def test_each_interaction_hop_has_its_age_and_its_gap(dated):
    data = prepared(log(dated))
    scorer, unit, columns = untrained(data, history=3, max_hops=6), usual_gap(data), np.arange(ITEMS)
    when, now = dict(zip(map(tuple, data.train.tolist()), data.times(), strict=True)), data.times().max()
    own = {item: time for (user, item), time in when.items() if user == 4}
    visit = {data.n_users + column: now for column in (7, 2, 9, 5)}
    cases = [
        (Queries.of_users(data, np.array([4])), own, {i: sum(t > own[i] for t in own.values()) for i in own}),
        (Queries.of_visit(data, np.array([7, 2, 9, 5])), visit, dict(zip(visit, [3, 2, 1, 0], strict=True))),
    ]

    def octave(value):
        return int(math.copysign(math.ceil(math.log2(1 + abs(value))), value))

    for query, likes, later in cases:
        paths = scorer.find_paths(query, 0 * columns, columns)
        assert set(paths.nodes[:, 1]) == {item for item in later if later[item] < 3}
        found = scorer.graph.clock.timings(paths, Recent.of(query, 3), 0 * columns)
        for nodes, relations, timings in zip(paths.nodes, paths.relations, found, strict=True):
            before, wanted = likes[nodes[1]], [octave(later[nodes[1]]) * GAPS + OCTAVES]
            for hop, relation in enumerate(relations[1:], 1):
                if relation not in (0, 1):
                    before, wanted = None, [*wanted, UNTIMED]
                    continue
                user, item = sorted(nodes[hop : hop + 2])
                end = now if dated else EACH
                gap = when[user, item] - before if before and (dated or relation == 0) else 0
                wanted.append(octave((end - when[user, item]) / unit) * GAPS + octave(gap / unit) + OCTAVES)
                before = when[user, item]
            assert timings.tolist() == wanted


def inputs_before(data, time):
    """All that a step of the first epoch is given about the targets that are earlier than `time`."""
    config = small("kprn", hold_out=0.4, cold_share=0).fitted_to(data)
    trainer = KPRNTrainer(config, data, connect())
    trainer.step = lambda batch, log_chances, *_: [*batch[:-1], batch.tree.steps, log_chances]
    targets, graph = trainer._targets_and_graph(1)
    examples = trainer.negatives.draw(np.sort(targets[data.times()[targets] < time]), graph, 1, trainer.group)
    assert len(examples.rows) > 20
    return [np.asarray(each) for each in next(trainer._steps([examples], graph, 1))]


@pytest.mark.parametrize("dated", [True, False])
def test_moving_a_future_event_changes_no_input_and_moving_a_past_one_does(dated):
    events = log(dated)
    time = DATE + 3_600 * 32 if dated else EACH
    wanted = inputs_before(prepared(events), time)

    def moved(rows):
        """Each of these events goes to an item that its user does not have."""
        changed = events.copy()
        for row in rows:
            had = changed["item"][changed["user"] == changed["user"][row]]
            changed.loc[row, "item"] = min(set(events["item"]) - set(had))
        return prepared(changed)

    data, is_future = prepared(events), events["timestamp"] >= time
    if not dated:  # Only a user's own likes are then in order, so only a user who has a target has a future.
        config = small("kprn", hold_out=0.4).fitted_to(data)
        users = data.train[KPRNTrainer(config, data, connect())._targets_and_graph(1)[0], 0]
        is_future &= events["user"].isin(data.labels(users))
    np.testing.assert_equal(inputs_before(moved(events.index[is_future]), time), wanted)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(inputs_before(moved([0]), time), wanted)


def test_training_and_serving_give_a_user_the_same_scores():
    events = log(dated=False)
    data = prepared(events[events["timestamp"] < EACH], valid=events[events["timestamp"] == EACH])
    scorer = untrained(data, valid_size=5)
    maker = KPRNTrainer(scorer.config, data, connect()).validation.maker
    [batch] = maker.batches([len(maker.users)], torch.device("cpu"))
    users, rows = np.unique(maker.users, return_inverse=True)
    served = scorer.score_pairs(Queries.of_users(data, users), rows, data.catalogue.columns(maker.items))
    np.testing.assert_allclose(served, scorer.network(batch, scorer.table[batch.numbers]).pairs, atol=1e-5)


def test_it_learns_which_way_people_go(tmp_path):
    """Everyone takes four steps round a ring, so the item before a like is as close as the one after it."""
    rows = [
        (f"u{user}", f"i{(user + step) % ITEMS:02}", 1 + step) for user in range(200) for step in range(4)
    ]
    data = prepared(pd.DataFrame(rows, columns=["user", "item", "timestamp"]))
    config = small("kprn", max_hops=3, lr=0.03, epochs=6, valid_size=0, hard_share=1.0)
    dglkg.train(config, data, tmp_path / "run")
    model = dglkg.load(tmp_path / "run")
    found = [model.recommend(liked=[f"i{item:02}"], k=1)["item"][0] for item in range(ITEMS)]
    assert found == [f"i{(item + 1) % ITEMS:02}" for item in range(ITEMS)]


@pytest.mark.parametrize("ordered", [True, False])
def test_no_path_begins_with_a_like_that_was_taken_back(ordered):
    events = log(dated=True).assign(rating=5)
    dislike = events.iloc[[EACH - 1]].assign(rating=1, timestamp=DATE + 10**6)
    data = prepared(events, valid=dislike, min_rating=3)
    scorer, users, columns = untrained(data, ordered=ordered), np.array([0]), np.arange(ITEMS)
    before, after = (
        set(scorer.find_paths(query, 0 * columns, columns).nodes[:, 1])
        for query in (Queries.of_users(data, users), History(data, TEST).queries(users))
    )
    assert before - after == set(data.numbers(1, dislike["item"]))
