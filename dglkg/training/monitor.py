"""What a training says while it runs: bars, a line an epoch, TensorBoard, and with --debug much more."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dglkg.distributed.group import Group, synchronise
from dglkg.errors import DglkgError
from dglkg.progress import log, track
from dglkg.training.trainer import Phase


class Monitor:
    def __init__(self, folder: Path, group: Group, debug: bool) -> None:
        self.folder, self.group, self.debug = folder, group, debug
        self.step_seconds: list[float] = []
        self.latest: dict[str, float] = {}
        self.breakdown: dict[str, dict[str, float]] = {}
        self.board = _board(folder / "tensorboard") if group.rank == 0 and find_spec("tensorboard") else None

    def note(self, message: str) -> None:
        if self.debug:
            path = self.folder / "logs" / f"rank-{self.group.rank}.log"
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                print(time.strftime("%F %T"), message, file=file)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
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
        bar = f"epoch {epoch}, {phase.name}"
        with self.timing(phase.name):
            for loss in track(islice(phase.losses, steps), bar, steps, self.group.rank == 0):
                losses.append(loss)
                times.append(time.perf_counter())
                if self.debug:
                    self.note(f"{bar}, step {len(losses)}: loss {float(loss):.6f}")
                    self._check(loss, weights, phase.name, epoch)
                elif not loss.is_cuda and not loss.isfinite():  # on a GPU, looking would stall the host
                    break
            mean = torch.stack(losses).mean()
            self._check(mean, weights, phase.name, epoch)
        if phase.name == "interaction":
            # The host runs ahead of a GPU, so there only the phase as a whole can be timed.
            seconds = [self.latest[phase.name] / steps] if mean.is_cuda else np.diff(times).tolist()
            self.step_seconds += [each + self.latest["planning"] / phase.steps for each in seconds]
        return float(mean)

    def _check(self, loss: Tensor, weights: dict[str, Tensor], phase: str, epoch: int) -> None:
        values = {"the loss": loss, **weights}
        bad = self.group.sum(
            torch.stack([~value.detach().norm().isfinite() for value in values.values()]).int()
        )
        if bad.any():
            raise DglkgError(
                f"{list(values)[int(bad.nonzero()[0])]} turned NaN or infinite in the {phase} phase of epoch "
                f"{epoch}; the last good checkpoint is kept. Train with a lower lr"
            )

    def finish_epoch(self, row: dict[str, Any], goal: str) -> None:
        if self.group.rank == 0:
            score = f", valid {goal} {row[goal]:.4f}" if goal in row else ""
            log.info(f"epoch {row['epoch']}: loss {row['loss']:.4f}{score}, {row['seconds']:.1f} s")
        if self.board:
            from tensorboard.compat.proto.event_pb2 import Event

            event = Event(wall_time=time.time(), step=row["epoch"])
            for name, value in row.items():
                event.summary.value.add(tag=name, simple_value=value)
            self.board.add_event(event)
            self.board.flush()

    def close(self) -> None:
        if self.board:
            self.board.close()


def _board(folder: Path) -> Any:
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    return EventFileWriter(str(folder))
