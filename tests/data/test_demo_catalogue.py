import numpy as np

from dglkg.data.demo import demo_catalogue


def test_the_catalogue_is_seeded_and_named():
    data = demo_catalogue()
    assert (data.n_users, data.n_items, data.warnings) == (400, 300, [])
    assert len(set(data.names[400:700].to_pylist()) - {None}) == 300
    assert data.fingerprint == demo_catalogue().fingerprint != demo_catalogue(seed=1).fingerprint
    watched = np.concatenate([data.train, data.valid, data.test])[:, 1]
    assert 7_000 < len(watched) < 9_000
    assert len(set(data.triples[:, 0]) - set(watched)) >= 8


def test_attributes_alone_predict_tastes():
    data = demo_catalogue()
    liked, has = np.zeros((2, data.n_nodes, data.n_nodes))
    liked[tuple(data.train.T)] = 1
    has[data.triples[:, 0], data.triples[:, 2]] = 1
    top = np.argsort(-(liked @ has @ has.T - 1e6 * liked), axis=1)[:, :20]
    hits = (top[data.test[:, 0]] == data.test[:, 1:]).any(axis=1)
    assert hits.mean() > 0.35  # chance is 0.07
