"""Judge an updated run against the one before it, and point a link at it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dglkg.errors import DglkgError, option
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.metrics import metrics_by_case
from dglkg.evaluation.protocols import Task
from dglkg.progress import log
from dglkg.registry import scorer_on
from dglkg.runs.run import Run, read_run
from dglkg.scoring.scorer import Scorer
from dglkg.storage.atomic import hidden_sibling, sync

# A fall is noise unless it is over so many standard errors of the users' changes, and this share of the NDCG.
STANDARD_ERRORS, LEAST_FALL = 3, 0.02
LEAST_CASES = 10
MOST_LOST_TO_NEW_ITEMS = 0.5  # New items that cost more than this share of the NDCG may be junk.


def validation_by_case(scorer: Scorer, left_out: Sequence[int] = ()) -> dict[str, list[float]]:
    """The metrics that this scorer's training reports, for each case. `left_out` has item columns."""
    if not len(scorer.data.valid):
        return {}
    k, negatives, users = scorer.config.validation_protocol
    task = Task.of(scorer.data, "valid", limit=users)
    if left_out and task.allowed is None:
        task = replace(task, allowed=~np.isin(np.arange(scorer.data.n_items), left_out))
    evaluation = Evaluation(task, [k], negatives)
    found = metrics_by_case(evaluation.ranks(scorer).where(evaluation.counts), [k])
    return {name: each.tolist() for name, each in found.items()}


def compare(before: dict[str, list[float]], unmeasured: Sequence[int], run: Run) -> dict[str, Any]:
    """The `change` in validation NDCG from `before` to this run, and its `noise`, given cases enough.

    `unmeasured` has the columns of new items that validation lacks. They take places in the lists and can
    never be hits, so a fall is measured again without them.
    """
    goal = next((name for name in before if name.startswith("ndcg")), "")
    if len(before.get(goal, ())) < LEAST_CASES:
        return {"change": None, "noise": None}
    _, data, weights = read_run(run.folder)
    scorer, old = scorer_on("cpu", run.config, data, weights), np.array(before[goal])

    def measure(left_out: Sequence[int]) -> tuple[float, float]:
        changes = validation_by_case(scorer, left_out)[goal] - old
        error = changes.std(ddof=1) / len(changes) ** 0.5
        return float(changes.mean()), float(max(STANDARD_ERRORS * error, LEAST_FALL * old.mean()))

    change, noise = measure(())
    if unmeasured and noise < -change < MOST_LOST_TO_NEW_ITEMS * old.mean():
        change, noise = measure(unmeasured)
    return {"change": change, "noise": noise}


def is_no_worse(change: float | None, noise: float | None) -> bool:
    """It also says what it finds."""
    if change is None or noise is None:
        log.info("this update was not validated, since it has too few interactions to hold out")
        return True
    if change < -noise:
        log.warning(
            f"validation NDCG fell by {-change:.4f}, where noise is up to {noise:.4f}; check the new data"
        )
        return False
    log.info(f"validation NDCG changed by {change:+.4f}, where noise is up to {noise:.4f}")
    return True


class Link:
    """The link that a server follows."""

    def __init__(self, path: Path, out: Path) -> None:
        self.path, self.out, self.target = path, out, os.path.realpath(path)
        if (path.exists() and not path.is_symlink()) or not path.parent.is_dir():
            raise DglkgError(
                f"{option('publish')} takes a link, or a new name in a folder, and {path} is neither"
            )
        if Path(self.target).is_relative_to(out.resolve()):
            raise DglkgError(f"{path} leads to {out} already; choose another {option('out')}")

    def repoint(self) -> bool:
        """Point it at the new run in one step, unless someone has moved it meanwhile."""
        if os.path.realpath(self.path) != self.target:
            log.warning(f"{self.path} was repointed during the update, so it is left as it is")
            return False
        draft = hidden_sibling(self.path, "draft")
        draft.symlink_to(os.path.relpath(self.out.resolve(), self.path.parent.resolve()))
        draft.replace(self.path)
        sync(self.path.parent)
        return True
