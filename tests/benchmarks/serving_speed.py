"""A KGAT run's full-ranking evaluation beside its bare matrix product, and the wait for ten reasons."""

import statistics

import numpy as np

import dglkg
from dglkg.evaluation.ranking import user_chunks
from tests.benchmarks.common import median_seconds, options, peak_mb, seconds, show

if __name__ == "__main__":
    chosen = options(__doc__, "run", kprn="", repeats=3)
    kgat = dglkg.load(chosen.run, device=chosen.device)
    data, scorer = kgat._data, kgat._scorer
    users = np.unique(data.test[:, 0])

    def bare():
        for chunk in user_chunks(len(users), data.n_items):
            scorer.rows(users[chunk])

    product, whole = median_seconds(bare, chosen.repeats), median_seconds(kgat.evaluate, chosen.repeats, 0)
    show(
        {
            "full ranking": {
                "product s": product,
                "evaluate s": whole,
                "ratio": whole / product,
                "peak MB": peak_mb(),
            }
        }
    )

    models = {"KGAT": kgat}
    if chosen.kprn:
        models["KPRN"] = dglkg.load(chosen.kprn, device=chosen.device)
        models["two stages"] = dglkg.load(chosen.run, rerank=chosen.kprn, device=chosen.device)
    rows = {}
    for name, model in models.items():
        first, *times = (
            1e3 * seconds(lambda model=model, user=user: model.recommend(user, 10, explain=True))
            for user in data.ids.take(np.random.default_rng(0).permutation(users)[:101]).to_pylist()
        )
        rows[name] = {
            "first call ms": first,
            "median ms": statistics.median(times),
            "95th percentile ms": np.percentile(times, 95),
        }
    show(rows)
