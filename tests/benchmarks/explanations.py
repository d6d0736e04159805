"""What a run's explanations say, and what choosing and wording them costs.

python -m tests.benchmarks.explanations RUN [--users 200] [--min-people 3] [--cites RELATION] [--relations N]

--relations N first spreads the triples over N generated relations, and explains with the walk's paths.
"""

import statistics
import time
from dataclasses import replace

import numpy as np

import dglkg
from dglkg.arguments import MIN_PEOPLE
from dglkg.explain.options import ReasonOptions
from dglkg.explain.reasons import Reasons
from tests.benchmarks.common import options, show


def with_many_relations(data, count):
    """The same graph, in which each tail has one of `count` relations."""
    triples = data.triples.copy()
    triples[:, 1] = 1 + triples[:, 2] % count
    names = ["interact", *(f"attribute {number}" for number in range(count))]
    return replace(data, triples=np.unique(triples, axis=0), relations=names)


def cpu_seconds(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return result, time.process_time() - start


def main():
    chosen = options(__doc__, "run", threads=1, users=200, min_people=MIN_PEOPLE, cites="", relations=0)
    model = dglkg.load(chosen.run, threads=chosen.threads)
    data, explainer = model._data, model._scorer.explainer
    if chosen.relations:
        data, explainer = with_many_relations(data, chosen.relations), None
    reasons, measuring = cpu_seconds(Reasons, data, explainer)
    explainer, asked = explainer or reasons.walk, ReasonOptions(min_people=chosen.min_people)

    explanations, finding, explaining = [], [], []
    for user in np.random.default_rng(0).permutation(np.unique(data.train[:, 0]))[: chosen.users]:
        top = model.recommend(data.ids[user].as_py(), 10)["item"]
        query, columns = (
            dglkg.Queries.of_users(data, user[None]),
            data.catalogue.columns(data.numbers(1, top)),
        )
        finding.append(cpu_seconds(explainer.paths, query, columns, asked.paths)[1])
        shown, seconds = cpu_seconds(reasons.for_items, explainer, query, columns, asked)
        explaining.append(seconds)
        explanations += [each.reasons for each in shown]

    def share(test):
        return statistics.fmean(bool(each and test(each)) for each in explanations)

    figures = {
        "explained": share(lambda each: True),
        "repeat a sentence": share(lambda each: len({reason.sentence for reason in each}) < len(each)),
        "lead with at most 3 hops": share(lambda each: len(each[0].relations) <= 3),
        "lead with a fact": share(lambda each: set(each[0].relations) != {"interact"}),
        f"cite {chosen.cites}": share(lambda each: any(chosen.cites in reason.relations for reason in each)),
        "finding ms": 1000 * statistics.median(finding),
        "finding, choosing and wording ms": 1000 * statistics.median(explaining),
        "measuring the data ms": 1000 * measuring,
    }
    show({explainer.name: figures})


if __name__ == "__main__":
    main()
