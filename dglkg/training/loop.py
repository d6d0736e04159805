"""The one epoch loop, for both models and any number of ranks."""

import statistics
import time
from typing import Any

from dglkg.distributed.group import Group
from dglkg.storage import checksum
from dglkg.training.monitor import Monitor
from dglkg.training.run import HISTORY, Run
from dglkg.training.shards import read_shards, write_shard
from dglkg.training.staging import START
from dglkg.training.trainer import Trainer


def fit(trainer: Trainer, run: Run, group: Group, monitor: Monitor) -> dict[str, Any]:
    config, progress, weights = run.config, run.progress, trainer.model.state_dict()
    began, cut_short = time.perf_counter(), None
    group.agree(lambda: _restore(trainer, run))
    if progress.last is None:
        for phase in trainer.warm_up():
            monitor.run(phase, phase.steps, 0, weights)
    trainer.refresh()

    while not (cut_short or _should_stop(run)):
        epoch, start = progress.epochs + 1, time.perf_counter()
        with monitor.timing("planning"):
            interaction, *others = trainer.epoch(epoch)
        steps = min(interaction.steps, config.max_steps - progress.steps if config.max_steps else 2**63)
        finished = steps == interaction.steps
        row: dict[str, Any] = {"epoch": epoch, "loss": monitor.run(interaction, steps, epoch, weights)}
        for phase in others if finished else []:
            row[f"{phase.name}_loss"] = monitor.run(phase, phase.steps, epoch, weights)
        with monitor.timing("refresh"):
            trainer.refresh()
        with monitor.timing("validation"):
            row |= trainer.validate()
        row["seconds"] = time.perf_counter() - start

        # A resume replays an epoch that was cut short, so such an epoch is served but never recorded.
        name, score = str(epoch) if finished else f"{epoch}-step-{steps}", row.get(trainer.goal)
        improved = score is None or progress.best_score is None or score > progress.best_score
        if finished:
            progress.epochs, progress.steps, progress.last = epoch, progress.steps + steps, name
            progress.history.append(row)
            if improved:
                progress.best, progress.best_epoch, progress.best_score = name, epoch, score
        else:
            cut_short = row
        progress.served = name if improved else progress.best
        with monitor.timing("checkpoint"):
            _save(trainer, run, group, name)
        monitor.finish_epoch(row, trainer.goal)

    rows = [*progress.history, *([cut_short] if cut_short else [])]
    served = rows[progress.best_epoch - 1] if progress.served == progress.best else rows[-1]
    progress.result = {
        "epochs": len(rows),
        "best_epoch": served["epoch"],
        "loss": rows[-1]["loss"],
        "valid": {name: value for name, value in served.items() if "@" in name},
        "seconds": time.perf_counter() - began,
        "seconds_per_step": statistics.median(monitor.step_seconds) if monitor.step_seconds else None,
    }
    if config.debug:
        progress.result["seconds_by_rank"] = group.agree(lambda: monitor.breakdown)
        progress.result["mb_sent_by_rank"] = group.agree(lambda: group.bytes_sent / 2**20)
    group.first(lambda: run.commit({HISTORY: checksum(run.folder / HISTORY)}))
    return progress.result


def _should_stop(run: Run) -> bool:
    config, progress = run.config, run.progress
    return (
        progress.epochs >= config.epochs
        or progress.epochs - progress.best_epoch >= config.patience
        or (config.max_steps is not None and progress.steps >= config.max_steps)
    )


def _restore(trainer: Trainer, run: Run) -> None:
    last, weights = run.progress.last, trainer.model.state_dict()
    if last is None:
        read_shards([run.folder / START], weights, trainer.owned)
    else:
        read_shards(run.shards(last, "weights"), weights, trainer.owned)
        read_shards(run.shards(last, "optimiser"), trainer.optimiser_state(), trainer.owned)


def _save(trainer: Trainer, run: Run, group: Group, checkpoint: str) -> None:
    def write() -> dict[str, str]:
        files = {}
        for kind, tensors in (
            ("weights", trainer.model.state_dict()),
            ("optimiser", trainer.optimiser_state()),
        ):
            name = f"checkpoints/{checkpoint}/{kind}-{group.rank}.safetensors"
            write_shard(run.folder / name, tensors, trainer.owned, with_shared=group.rank == 0)
            files[name] = checksum(run.folder / name)
        return files

    written = group.agree(write)
    group.first(lambda: run.commit({name: sha for files in written for name, sha in files.items()}))
