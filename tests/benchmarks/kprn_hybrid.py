"""What KPRN adds to the hybrid on a given KGAT run, and what trying it costs.

KPRN is kept whatever validation says, and the run is measured without and with its last stage. The ranker
learns from one cut in time, so no KGAT is trained. `--lists` is new, seen (as `--include-seen`) or both.
"""

import tempfile
import time
from pathlib import Path

import dglkg
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.protocols import Task
from dglkg.models.hybrid import choosing
from dglkg.models.hybrid.design import FINAL_RANKER
from dglkg.registry import scorer_on
from dglkg.runs.run import read_run
from dglkg.training.job import Job
from tests.benchmarks.common import options, show

useful_inputs, spent = choosing.useful_inputs, []


def timed(work):
    def timed_work(*arguments):
        began = time.process_time()
        result = work(*arguments)
        spent.append(time.process_time() - began)
        return result

    return timed_work


def keeping_kprn(fitter, *arguments):
    if all(each.part != "kprn" for each in fitter.inputs):
        return useful_inputs(fitter, *arguments)
    places, gains = timed(useful_inputs)(fitter, *arguments)
    print(f"a gain of {gains['kprn']:.2%}; validation would keep it: {len(places) == len(fitter.inputs)}")
    return list(range(len(fitter.inputs))), gains


def ndcgs(scorer, split, include_seen):
    task = Task.of(scorer.data, split, limit=chosen.sample, next=bool(chosen.next), include_seen=include_seen)
    evaluation, rankers, found = Evaluation(task, [chosen.k]), scorer.rankers, {}
    first = {name: ranker for name, ranker in rankers.items() if not name.startswith(FINAL_RANKER)}
    for name, scorer.rankers in {"NDCG without": first, "with": rankers}.items():
        found[name] = evaluation.metrics(evaluation.ranks(scorer))[f"ndcg@{chosen.k}"]
    return found | {"change %": 100 * (found["with"] / found["NDCG without"] - 1)}


if __name__ == "__main__":
    chosen = options(__doc__, "data", "kgat", threads=1, k=10, sample=6_000, next=0, lists="new")
    choosing.useful_inputs = keeping_kprn
    Job.train_part, choosing._finalists = timed(Job.train_part), timed(choosing._finalists)
    config = dglkg.HybridConfig(
        kgat=chosen.kgat, models=["kprn"], cuts=1, threads=chosen.threads, device=chosen.device
    )
    with tempfile.TemporaryDirectory() as folder:
        timed(dglkg.train)(config, chosen.data, Path(folder, "run"))
        print(f"KPRN took {sum(spent[:-1]):.1f} of {spent[-1]:.1f} CPU s, which leave out the KGAT's")
        run, data, weights = read_run(Path(folder, "run"))
        scorer = scorer_on(chosen.device, run.config, data, weights)
    kinds = ["new", "seen"] if chosen.lists == "both" else [chosen.lists]
    cases = [(split, kind) for split in ("valid", "test") for kind in kinds]
    show({f"{split}, {kind}": ndcgs(scorer, split, kind == "seen") for split, kind in cases})
