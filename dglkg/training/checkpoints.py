"""Save and restore a trainer's weights and optimiser state."""

import time
from collections.abc import Mapping

from torch import Tensor

from dglkg.runs.shards import read_shards, weight_names, write_shard
from dglkg.training.job import Job
from dglkg.training.starting_weights import START
from dglkg.training.trainer import Trainer

# On a GPU an epoch can take less time than writing its checkpoint.
DEFAULT_SECONDS = {"cpu": 0.0, "cuda": 60.0}


class Checkpoints:
    def __init__(self, trainer: Trainer, job: Job) -> None:
        self.trainer, self.job = trainer, job
        seconds = job.config.checkpoint_seconds
        self.interval = DEFAULT_SECONDS[job.group.device.type] if seconds is None else seconds
        self.saved_at = time.monotonic()
        # The best epoch's name and weights, while they are not on disk.
        self.unsaved_best: tuple[str, dict[str, Tensor]] | None = None

    def restore(self) -> None:
        """Load the last checkpoint, or the starting weights that staging wrote, if it wrote any."""
        trainer, run = self.trainer, self.job.run
        last, weights = run.progress.last, trainer.model.state_dict()
        if last is None:
            if (start := self.job.work / START).exists():
                read_shards([start], {name: weights[name] for name in weight_names(start)}, trainer.owned)
            return
        # Staging has just checked these files, so the ranks need not all compute their checksums again.
        for kind, tensors in (("weights", weights), ("optimiser", trainer.optimiser_state())):
            names = [name for name in run.manifest.files if name.startswith(f"checkpoints/{last}/{kind}-")]
            read_shards([run.folder / name for name in names], tensors, trainer.owned)

    def is_due(self) -> bool:
        return not self.interval or self.job.group.first(
            lambda: time.monotonic() - self.saved_at >= self.interval
        )

    def keep_best(self, name: str) -> None:
        """Remember the present weights as the best so far, for the next `save` to write."""
        weights = self.trainer.model.state_dict()
        self.unsaved_best = name, {key: tensor.clone() for key, tensor in weights.items()}

    def save(self, name: str) -> None:
        """Write every rank's files, and only then commit them."""
        trainer, progress = self.trainer, self.job.run.progress
        contents = {
            f"{name}/weights": trainer.model.state_dict(),
            f"{name}/optimiser": trainer.optimiser_state(),
        }
        if self.unsaved_best and self.unsaved_best[0] == progress.best:
            contents[f"{progress.best}/weights"] = self.unsaved_best[1]
        written = self.job.group.agree(lambda: dict(self._write(*each) for each in contents.items()))
        self.job.commit({file: sha for files in written for file, sha in files.items()})
        self.unsaved_best, self.saved_at = None, time.monotonic()

    def _write(self, prefix: str, tensors: Mapping[str, Tensor]) -> tuple[str, str]:
        rank = self.job.group.rank
        file = f"checkpoints/{prefix}-{rank}.safetensors"
        return file, write_shard(self.job.run.folder / file, tensors, self.trainer.owned, rank == 0)
