"""A KGAT run's NDCG@20 when each user comes as a visitor with their training items, beside their own.

It also gives the median CPU time of one request for each, without reasons.
"""

import statistics
import time

import numpy as np

import dglkg
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task
from dglkg.scoring.queries import VISITOR, Queries
from tests.benchmarks.common import options, show


def ndcg(scorer, task, queries):
    lists = scorer.top(queries, task.excluded(slice(None)), task.allowed, 20).best(20)
    return ranking_metrics(*task.ranks(lists), [20])["ndcg@20"]


def median_ms(request, arguments):
    times = []
    for each in arguments:
        start = time.process_time()
        request(each)
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def compare(model, data, split):
    task = Task.of(data, split, limit=3_000)
    known = Queries.of_users(data, task.users)
    visitors = Queries(np.full(len(known), VISITOR), known.history, known.history, known.likes)
    users = task.users[known.has_history][:100]
    ids = data.ids.take(users).to_pylist()
    liked = [data.ids.take(data.catalogue.nodes(data.history[[user]].indices)).to_pylist() for user in users]
    return {
        "known user": {
            "ndcg@20": ndcg(model._scorer, task, known),
            "CPU ms": median_ms(lambda user: model.recommend(user), ids),
        },
        "visitor": {
            "ndcg@20": ndcg(model._scorer, task, visitors),
            "CPU ms": median_ms(lambda items: model.recommend(liked=items), liked),
        },
    }


if __name__ == "__main__":
    chosen = options(__doc__, "run", threads=1, split="test")
    show(compare(dglkg.load(chosen.run, device=chosen.device), dglkg.Dataset.load(chosen.run), chosen.split))
