"""One training from start to end, alone or as a rank under torchrun."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from dglkg.config import Config, KGATConfig, KPRNConfig
from dglkg.data.dataset import Dataset
from dglkg.distributed.group import Group, join
from dglkg.errors import DglkgError
from dglkg.graph.devices import choose_kernel
from dglkg.graph.part import Sizes
from dglkg.storage import PathLike
from dglkg.training.loop import fit
from dglkg.training.monitor import Monitor
from dglkg.training.run import Run, claim
from dglkg.training.staging import stage
from dglkg.training.staging_apart import stage_apart
from dglkg.training.trainer import Trainer


def train(
    config: Config, data: Dataset | PathLike, out: PathLike, *, resume: bool = False, overwrite: bool = False
) -> dict[str, Any]:
    """Train into the RUN folder `out`, and return how it went. Under torchrun every rank calls this."""
    if not isinstance(config, KGATConfig | KPRNConfig):
        raise DglkgError("train takes a KGATConfig or a KPRNConfig first, then the data")
    source, out = data if isinstance(data, Dataset) else Path(data), Path(out)
    group = join(config.device, timed=config.debug)
    if isinstance(config, KGATConfig):
        choose_kernel(config.kernel, group.device)
    with ExitStack() as held:
        held.push(lambda failure, *_: group.abandon() if failure else None)
        held.enter_context(_arithmetic(config, group))
        group.first(lambda: held.enter_context(claim(out, resume, overwrite)))
        _check_shared(out, group)
        with group.patiently():
            if group.size > 1 and isinstance(source, Path):
                plan = group.first(lambda: stage_apart(config, source, out, group.size, resume))
            else:
                plan = group.first(lambda: stage(config, source, out, group.size, resume))
        run = Run.open(out)
        monitor = held.enter_context(closing(Monitor(out, group, config.debug)))
        trainer = build_trainer(run, Sizes(*plan["sizes"]), plan["parts"], group)
        return fit(trainer, run, group, monitor)


def build_trainer(run: Run, sizes: Sizes, parts: str | None, group: Group) -> Trainer:
    # Imported here, so that KGAT does not wait for the sampler's compiler.
    if isinstance(run.config, KGATConfig):
        from dglkg.training.kgat_steps import KGATTrainer

        return KGATTrainer(run.config, run.folder, sizes, parts, group)
    from dglkg.training.kprn_steps import KPRNTrainer

    return KPRNTrainer(run.config, Dataset.load(run.folder), group)


@contextmanager
def _arithmetic(config: Config, group: Group) -> Iterator[None]:
    before = torch.get_num_threads()
    # torchrun sets one thread a rank; divide the host's cores instead.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    torch.set_num_threads(
        config.threads or (max(1, cores // group.local_size) if group.connected else before)
    )
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _check_shared(out: Path, group: Group) -> None:
    if group.size == 1:
        return
    probe = out / group.first(lambda: f".draft-{secrets.token_hex(8)}")
    group.first(probe.touch)
    seen = group.agree(probe.exists)
    group.first(probe.unlink)
    if not all(seen):
        raise DglkgError(
            f"rank {seen.index(False)} cannot see {out}; put --out on a file system that all hosts share"
        )
