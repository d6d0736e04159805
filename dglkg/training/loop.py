"""The one epoch loop and its checkpoints, for every model that has epochs and for any number of ranks."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from torch import Tensor

from dglkg.registry import Weights
from dglkg.runs.shards import read_shards, weight_names, write_shard
from dglkg.training.job import Job
from dglkg.training.monitor import Monitor
from dglkg.training.starting_weights import START
from dglkg.training.trainer import Trainer

Row = dict[str, Any]  # an epoch's line in history.jsonl
# On a GPU an epoch can take less time than writing its checkpoint.
CHECKPOINT_SECONDS = {"cpu": 0.0, "cuda": 60.0}


def run_epochs(trainer: Trainer, job: Job, to_map: Callable[[Weights], Weights] | None = None) -> None:
    """Train until validation stops improving or a limit is reached, and end the job.

    `to_map` takes the served weights, and gives the arrays to store for `Run.weights` to map in their place.
    """
    with closing(Monitor(job.run, job.group)) as monitor:
        result, files = _Loop(trainer, job, monitor).run(), {}
    if to_map and not job.run.mapped_files:
        with job.group.patiently():
            files = job.group.first(lambda: job.run.write_mapped(to_map(job.run.weights())))
    job.end(result, files)


class _Loop:
    def __init__(self, trainer: Trainer, job: Job, monitor: Monitor) -> None:
        self.trainer, self.job, self.monitor = trainer, job, monitor
        self.config, self.progress = job.config, job.run.progress
        self.checkpoints = Checkpoints(trainer, job)
        self.weights = trainer.model.state_dict()

    def run(self) -> dict[str, Any]:
        trainer, progress = self.trainer, self.progress
        self.job.group.agree(self.checkpoints.restore)
        if progress.last is None:
            for phase in trainer.warm_up():
                self.monitor.run(phase, phase.steps, 0, self.weights)
        trainer.refresh()

        # An epoch that max_steps cut short is not in the history, since a resume replays it.
        progress.served, cut_short = progress.best, None
        while not (cut_short or self._should_stop()):
            row, steps, finished = self._train_epoch(progress.epochs + 1)
            cut_short = None if finished else row
            self._record(row, steps, finished)
            self.monitor.finish_epoch(row, trainer.goal)
            if self.job.on_epoch:
                self.job.on_epoch(dict(row))
        return self._result(cut_short)

    def _should_stop(self) -> bool:
        config, progress = self.config, self.progress
        return (
            progress.epochs >= config.epochs
            or progress.epochs - progress.best_epoch >= config.patience
            or (config.max_steps is not None and progress.steps >= config.max_steps)
        )

    def _train_epoch(self, epoch: int) -> tuple[Row, int, bool]:
        """The epoch's row, its number of interaction steps, and whether it took all that it planned."""
        trainer, monitor, began = self.trainer, self.monitor, time.perf_counter()
        with monitor.timing("planning"):
            interaction, *others = trainer.epoch(epoch)
        steps = interaction.steps
        if self.config.max_steps is not None:
            steps = min(steps, self.config.max_steps - self.progress.steps)
        finished = steps == interaction.steps

        row: Row = {"epoch": epoch, "loss": monitor.run(interaction, steps, epoch, self.weights)}
        for phase in others if finished else []:
            row[f"{phase.name}_loss"] = monitor.run(phase, phase.steps, epoch, self.weights)
        with monitor.timing("refresh"):
            trainer.refresh()
        with monitor.timing("validation"):
            row |= trainer.validate()
        return row | {"seconds": time.perf_counter() - began}, steps, finished

    def _record(self, row: Row, steps: int, finished: bool) -> None:
        """Bring the progress up to date, and save a checkpoint if one is due."""
        progress, epoch, score = self.progress, row["epoch"], row.get(self.trainer.goal)
        name = self.job.run.unused_checkpoint_name(str(epoch) if finished else f"{epoch}-step-{steps}")
        improved = score is None or progress.best_score is None or score > progress.best_score
        if finished:
            progress.epochs, progress.steps, progress.last = epoch, progress.steps + steps, name
            progress.history.append(row)
            if improved:
                progress.best, progress.best_epoch, progress.best_score = name, epoch, score
        progress.served = name if improved else progress.best

        with self.monitor.timing("checkpoint"):
            # Under max_steps the next epoch may be cut short, and a resume would then start from this one.
            if self.config.max_steps or self._should_stop() or self.checkpoints.is_due():
                self.checkpoints.save(name)
            elif improved:
                self.checkpoints.keep_best(name)

    def _result(self, cut_short: Row | None) -> dict[str, Any]:
        progress, monitor, group = self.progress, self.monitor, self.job.group
        rows = [*progress.history, *([cut_short] if cut_short else [])]
        served = rows[progress.best_epoch - 1] if progress.served == progress.best else rows[-1]
        result = {
            "epochs": len(rows),
            "best_epoch": served["epoch"],
            "loss": rows[-1]["loss"],
            "valid": {name: value for name, value in served.items() if "@" in name},
            "seconds_per_step": statistics.median(monitor.step_seconds) if monitor.step_seconds else None,
        }
        if self.config.debug:
            result["seconds_by_rank"] = group.agree(lambda: monitor.breakdown)
            result["mb_sent_by_rank"] = group.agree(lambda: group.bytes_sent / 2**20)
        return result


class Checkpoints:
    """Saves and restores a trainer's weights and optimiser state."""

    def __init__(self, trainer: Trainer, job: Job) -> None:
        self.trainer, self.job = trainer, job
        seconds = job.config.checkpoint_seconds
        self.interval = CHECKPOINT_SECONDS[job.group.device.type] if seconds is None else seconds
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
