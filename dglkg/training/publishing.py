"""Judge an updated run against the one before it, and point a link at it."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dglkg.errors import DglkgError, option
from dglkg.progress import log
from dglkg.storage.atomic import hidden_sibling, sync

STANDARD_ERRORS, LEAST_CASES = 2, 10


class Benchmark(NamedTuple):
    """The old run on the new run's validation split."""

    metrics: dict[str, float]
    noise: float | None  # the fall in NDCG that chance could give, if there are cases enough to tell

    @classmethod
    def of(cls, by_case: dict[str, np.ndarray]) -> "Benchmark":
        ndcg = next((each for name, each in by_case.items() if name.startswith("ndcg")), np.zeros(0))
        noise = (
            float(STANDARD_ERRORS * ndcg.std(ddof=1) / len(ndcg) ** 0.5) if len(ndcg) >= LEAST_CASES else None
        )
        return cls({name: float(each.mean()) for name, each in by_case.items()}, noise)

    def is_met_by(self, after: dict[str, float]) -> bool:
        """Whether these metrics are no worse, beyond noise. It says what it finds."""
        goal = next((name for name in after if name.startswith("ndcg") and name in self.metrics), None)
        if goal is None or self.noise is None:
            log.info("this update was not validated, since it has too few interactions to hold out")
            return True
        change = f"from {self.metrics[goal]:.4f} to {after[goal]:.4f}, where noise is up to {self.noise:.4f}"
        if is_met := after[goal] >= self.metrics[goal] - self.noise:
            log.info(f"validation {goal} went {change}")
        else:
            log.warning(f"validation {goal} fell {change}; check the new data before you serve this run")
        return is_met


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
