import numpy as np
import pytest

from dglkg.models.hybrid.choosing import useful_inputs
from dglkg.models.hybrid.ranker import Examples, Fitter, Input

INPUTS = [Input("score", "base"), Input("count", "signal", is_count=True), Input("noise", "noise")]


def examples(lists, seed=0):
    """The held-out item is drawn from a softmax of the first input and the log of the second."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(lists, 20, 3)).astype(np.float32)
    chosen = (values[..., 0] + 2 * values[..., 1] + rng.gumbel(size=(lists, 20))).argmax(1)
    values[..., 1] = np.exp(values[..., 1])
    columns = np.tile(np.arange(20), (lists, 1))
    hits, held = np.eye(20, dtype=bool)[chosen], np.tile([1, 0], (lists, 1))
    return Examples(np.arange(lists), columns, values, hits, np.zeros_like(hits), held)


def fit_ranker(lists, inputs, width, steps, seed):
    return Fitter([lists], inputs, seed).fit(
        np.arange(len(lists.users)), list(range(len(inputs))), width, steps
    )


@pytest.fixture(scope="module")
def ranker():
    return fit_ranker(examples(1000), INPUTS, 8, 200, 0)


def test_the_ranker_recovers_the_logits(ranker):
    values = examples(50, seed=1).values
    logits = values[..., 0] + 2 * np.log(values[..., 1])
    assert np.corrcoef(ranker.scores(values).ravel(), logits.ravel())[0, 1] > 0.97


def test_gains_add_up_to_what_the_inputs_added(ranker):
    values = examples(1, seed=1).values[0]
    gains, without = ranker.gains(values, [1, 2]), values * [1, 0, 0]
    np.testing.assert_allclose(gains.sum(1), ranker.scores(values) - ranker.scores(without), atol=1e-4)
    assert not gains[:, 0].any() and (gains[:, 1] > 0).all()


def test_a_rare_flag_does_not_become_an_outlier():
    lists = examples(500)
    lists.values[..., 2] = 0
    lists.values[0, :2, 2] = 1
    ranker = fit_ranker(lists, [*INPUTS[:2], Input("new", "base", prior=1.0, is_flag=True)], 8, 0, 0)
    without, flagged = ranker.scores(np.array([[[0, 1, 0], [0, 1, 1]]], np.float32))[0]
    # The flag's own deviation is 0.014, which would make this 70.
    assert flagged - without == pytest.approx(10, abs=0.1)


def test_with_nothing_to_learn_from_the_ranker_keeps_its_priors():
    ranker = fit_ranker(examples(0), [INPUTS[0]._replace(prior=1.0), *INPUTS[1:]], 8, 200, 0)
    values = examples(1).values
    np.testing.assert_allclose(ranker.scores(values), values[..., 0], atol=1e-6)


def test_a_part_that_adds_nothing_is_left_out():
    places, gains = useful_inputs(Fitter([examples(600)], INPUTS, 0), 4, 100, {"base"})
    assert places == [0, 1]
    assert gains["signal"] > 0.2 > 0.005 > gains["noise"]
