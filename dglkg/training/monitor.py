"""What a training reports while it runs: progress bars, a line an epoch, TensorBoard, and debug logs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dglkg.distributed.group import Group, synchronise
from dglkg.errors import DglkgError, option
from dglkg.progress import log, track
from dglkg.runs.run import Run
from dglkg.training.trainer import Phase


class Monitor:
    def __init__(self, run: Run, group: Group) -> None:
        self.stored, self.group, self.debug = run, group, run.config.debug
        self.step_seconds: list[float] = []  # of each interaction step, with its share of the planning
        self.latest: dict[str, float] = {}  # the seconds that each timed block took the last time
        self.breakdown: dict[str, dict[str, float]] = {}  # each block's total compute, exchange and waiting
        self.board: Any = None

    def note(self, message: str) -> None:
        """Add a line to this rank's debug log."""
        if self.debug:
            path = self.stored.folder / "logs" / f"rank-{self.group.rank}.log"
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                print(time.strftime("%F %T"), message, file=file)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Time a block, and divide its seconds into compute, exchange and waiting for other ranks."""
        start, before = time.perf_counter(), dict(self.group.seconds)
        yield
        synchronise(self.group.device)
        spent = {kind: seconds - before[kind] for kind, seconds in self.group.seconds.items()}
        self.latest[name] = time.perf_counter() - start
        spent["compute"] = self.latest[name] - sum(spent.values())
        earlier = self.breakdown.get(name, {})
        self.breakdown[name] = {kind: earlier.get(kind, 0) + seconds for kind, seconds in spent.items()}
        self.note(f"{name}: " + ", ".join(f"{kind} {seconds:.3f} s" for kind, seconds in spent.items()))

    def run(self, phase: Phase, steps: int, epoch: int, weights: dict[str, Tensor]) -> float:
        """Take the phase's first `steps` steps, and return their mean loss."""
        losses, times = [], [time.perf_counter()]
        title = f"epoch {epoch}, {phase.name}"
        with self.timing(phase.name):
            for loss in track(islice(phase.losses, steps), title, steps, self.group.rank == 0):
                losses.append(loss)
                times.append(time.perf_counter())
                if self.debug:
                    self.note(f"{title}, step {len(losses)}: loss {float(loss):.6f}")
                    self._check_finite(loss, weights, phase, epoch)
                # On a GPU, reading the loss would make the host wait, so it is checked only at the end.
                elif not loss.is_cuda and not loss.isfinite():
                    break
            mean = torch.stack(losses).mean()
            self._check_finite(mean, weights, phase, epoch)
        if phase.name == "interaction":
            # The host runs ahead of a GPU, so there only the phase as a whole can be timed.
            seconds = [self.latest[phase.name] / steps] if mean.is_cuda else np.diff(times).tolist()
            self.step_seconds += [each + self.latest["planning"] / phase.steps for each in seconds]
        return float(mean)

    def _check_finite(self, loss: Tensor, weights: dict[str, Tensor], phase: Phase, epoch: int) -> None:
        values = {"the loss": loss, **weights}
        is_bad = torch.stack([~value.detach().norm().isfinite().to(loss.device) for value in values.values()])
        if (bad := self.group.sum(is_bad.int())).any():
            raise DglkgError(
                f"{list(values)[int(bad.nonzero()[0])]} turned NaN or infinite in the {phase.name} phase of "
                f"epoch {epoch}; no stored checkpoint was changed. Train again with a lower "
                f"{phase.rate_setting} and {option('overwrite', True)}"
            )

    def finish_epoch(self, row: dict[str, Any], goal: str) -> None:
        if self.group.rank != 0:
            return
        score = f", valid {goal} {row[goal]:.4f}" if goal in row else ""
        log.info(f"epoch {row['epoch']}: loss {row['loss']:.4f}{score}, {row['seconds']:.1f} s")
        if find_spec("tensorboard"):
            self._add_to_board(row)

    def _add_to_board(self, row: dict[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        folder = str(self.stored.folder / "tensorboard")
        if self.board is None or self.board.get_logdir() != folder:  # A run moves when it replaces another.
            self.close()
            self.board = EventFileWriter(folder)
        event = Event(wall_time=time.time(), step=row["epoch"])
        for name, value in row.items():
            event.summary.value.add(tag=name, simple_value=value)
        self.board.add_event(event)
        self.board.flush()

    def close(self) -> None:
        if self.board:
            self.board.close()
