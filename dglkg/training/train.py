"""One training from start to end, alone or as a rank under torchrun."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dglkg.config import PLACEMENT, ModelConfig
from dglkg.data.dataset import Dataset, data_manifest, dataset_or_path
from dglkg.distributed.group import Group, connect
from dglkg.errors import DglkgError, option
from dglkg.graph.devices import using_threads
from dglkg.progress import log
from dglkg.runs.claim import claim
from dglkg.runs.run import WORK, settings_begun_in
from dglkg.storage import Manifest, PathLike, kind_of, link_folder, paths_of, remove
from dglkg.training.job import OnEpoch, train_in


def train(
    config: ModelConfig,
    data: Dataset | PathLike,
    out: PathLike,
    *,
    fold_in: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: OnEpoch | None = None,
) -> dict[str, Any]:
    """Train a model into a RUN folder. Under torchrun, every rank calls this.

    Args:
        config: The model's settings, such as `KGATConfig()`. Their class says which model it is.
        data: A `Dataset`, or a DATA or PARTS folder.
        out: The RUN folder to write.
        fold_in: Turn on the setting of that name: measure on the test split, then learn from every split.
        resume: Continue the run in `out`, or start it if there is none. A setting that `config` was
            not given keeps its stored value.
        overwrite: Replace the run in `out`. It stays in place until the new one has a checkpoint.
        on_epoch: Called on every rank after each epoch, with that epoch's row of `history.jsonl`. An
            exception that it raises ends the training, which can be resumed.

    Returns:
        `epochs`, `best_epoch`, `loss`, the served weights' `valid` metrics, `seconds` and `device`. After
        `fold_in`, `valid` and `test` have the metrics from before it.
    """
    if not (isinstance(config, ModelConfig) and hasattr(config, "model")):
        raise DglkgError("train takes a model's settings first, such as KGATConfig(), and then the data")
    if fold_in or config.fold_in:
        config = config.model_copy(update={"refit": True, "fold_in": True})
    source = dataset_or_path(data)
    inputs = paths_of(source, paths_in(config))
    if resume:  # A run may be resumed from its own copy of the data.
        own = Path(out).resolve()
        inputs = tuple(path for path in inputs if path not in (own, own / "data"))
        if begun := settings_begun_in(Path(out)):
            config = config.model_copy(
                update={name: getattr(begun, name) for name in PLACEMENT} | config.given
            )
    with (
        training_folder(config, Path(out), resume, overwrite, inputs) as (group, folder),
        ExitStack() as held,
    ):
        parts = None
        if isinstance(source, Path):
            parts = source if kind_of(source) == "parts" else None
            source = held.enter_context(snapshot(partial(data_manifest, source), folder, group))
        return train_in(folder, config, source, group, resume, on_epoch, parts=parts).progress.result or {}


def paths_in(config: ModelConfig) -> tuple[Path, ...]:
    """The files and folders that the settings name."""
    values = [each for _, value in config for each in (value if isinstance(value, tuple) else [value])]
    return paths_of([value for value in values if isinstance(value, Path)])


@contextmanager
def training_folder(
    config: ModelConfig, out: Path, resume: bool, overwrite: bool, inputs: object
) -> Iterator[tuple[Group, Path]]:
    """Connect the ranks, set the threads and claim `out`. Yields the ranks and the folder to train in."""
    group = connect(config.device, timed=config.debug)
    with ExitStack() as held:
        held.push(lambda failure, *_: group.abandon() if failure else None)
        held.enter_context(using_threads(config.threads, group.local_size))
        folder = group.first(lambda: str(held.enter_context(claim(out, resume, overwrite, inputs))))
        _check_shared(out, group)
        if group.rank == 0:
            ranks = f", {group.size} ranks over {group.backend}" if group.connected else ""
            log.info(f"training {config.model} on {group.device.type}{ranks}")
        yield group, Path(folder)


@contextmanager
def snapshot(manifest: Callable[[], Manifest], folder: Path, group: Group) -> Iterator[Path]:
    """Yield a copy of a manifest's folder, which stays as it is whatever becomes of the original.

    `folder` is the one to train in. Only rank 0 calls `manifest`, since the other hosts may not have it.
    """
    copy = folder / WORK / "input"

    def take() -> None:
        remove(copy)
        link_folder(manifest(), copy)

    try:
        with group.patiently():
            group.first(take)
        yield copy
    finally:
        if group.rank == 0:
            remove(copy)
            with suppress(OSError):
                copy.parent.rmdir()


def _check_shared(out: Path, group: Group) -> None:
    """Fail at the start if some rank cannot see a file that rank 0 makes in the folder."""
    if group.size == 1:
        return
    probe = out / group.first(lambda: f".draft-{secrets.token_hex(8)}")
    group.first(probe.touch)
    seen = group.agree(probe.exists)
    group.first(probe.unlink)
    if not all(seen):
        raise DglkgError(
            f"rank {seen.index(False)} cannot see {out}; put {option('out')} on a file system "
            "that all hosts share"
        )
