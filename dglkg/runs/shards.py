"""Tensors on disk, in one file for each rank.

The rows of one weight, the *table*, are divided among the ranks, and each file lists the node numbers of its
rows. So any number of ranks can load what any other number saved. Rank 0 stores the other weights.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dglkg.errors import DglkgError
from dglkg.storage import atomic_file, checksum
from dglkg.storage.arrays import joined

TABLE = "entities"
NUMBERS = "numbers"
VECTORS = "vectors"  # what a large run has computed from its weights, for serving
ROWS_AT_ONCE = 2**16

Network = TypeVar("Network", bound=nn.Module)


def is_table(name: str) -> bool:
    """Whether this is the table, or a piece of the optimiser's state for it."""
    return name.rpartition(".")[2] == TABLE


def write_tensors(path: Path, tensors: Mapping[str, Any]) -> str:
    """Write tensors or arrays to a safetensors file, and return its checksum."""
    stored = {name: torch.as_tensor(value).detach().cpu().contiguous() for name, value in tensors.items()}
    with atomic_file(path) as draft:
        # safetensors gives its files mode 600, whatever the umask says.
        draft.touch()
        mode = draft.stat().st_mode
        try:
            save_file(stored, draft)
        except SafetensorError as error:
            raise DglkgError(f"could not write {path}: {error}") from None
        draft.chmod(mode)
    return checksum(path)


def write_shard(path: Path, tensors: Mapping[str, Tensor], owned: Tensor, with_shared: bool) -> str:
    """Write a rank's file, whose table rows belong to the nodes `owned`, and return its checksum."""
    kept = {name: tensor for name, tensor in tensors.items() if with_shared or is_table(name)}
    return write_tensors(path, {**kept, NUMBERS: owned})


def weight_names(path: Path) -> set[str]:
    with safe_open(path, "pt") as shard:
        return set(shard.keys()) - {NUMBERS}


def first_stored_row(paths: list[Path]) -> int:
    """The number of the first node that has a row in these files."""
    return int(min(numbers[0] for path in paths if len(numbers := load_file(path)[NUMBERS])))


def read_weights(paths: list[Path]) -> dict[str, np.ndarray]:
    """A whole checkpoint, with the ranks' rows put back in the order of their numbers."""
    try:
        shards = [load_file(path) for path in paths]
        tables = [name for name in shards[0] if is_table(name) and NUMBERS in shards[0]]
        # The copies stay valid when a training that is still running deletes the files.
        weights = {
            name: tensor.numpy().copy()
            for shard in shards
            for name, tensor in shard.items()
            if name not in (*tables, NUMBERS)
        }
        return weights | {name: joined(_rows_in_order(shards, name)) for name in tables}
    except (SafetensorError, RuntimeError, IndexError, KeyError, ValueError) as error:
        raise DglkgError(f"the checkpoint {', '.join(map(str, paths))} is damaged: {error}") from None


def _rows_in_order(shards: list[dict[str, Tensor]], name: str) -> Iterator[np.ndarray]:
    numbers = [shard[NUMBERS].numpy() for shard in shards]
    for start in range(0, max(each.max(initial=0) for each in numbers) + 1, ROWS_AT_ONCE):
        spans = [slice(*each.searchsorted([start, start + ROWS_AT_ONCE])) for each in numbers]
        order = np.concatenate([each[span] for each, span in zip(numbers, spans, strict=True)]).argsort()
        yield torch.cat([shard[name][span] for shard, span in zip(shards, spans, strict=True)]).numpy()[order]


def load_into(
    network: Network, weights: Mapping[str, np.ndarray], device: torch.device, *on_host: str
) -> Network:
    """Give a network its stored weights for serving. On the host they are shared, not copied."""
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    try:
        moved = {name: each if name in on_host else each.to(device) for name, each in tensors.items()}
        network.load_state_dict(moved, assign=True)
    except RuntimeError as error:
        raise DglkgError(f"the stored weights do not fit this run's settings and data: {error}") from None
    network.requires_grad_(False).eval()
    return network if on_host else network.to(device)


@torch.no_grad()
def read_shards(paths: Iterable[Path], tensors: Mapping[str, Tensor], owned: Tensor) -> None:
    """Fill one rank's `tensors` in place. The tables get the rows of the sorted node numbers `owned`."""
    owned, paths = owned.cpu(), list(paths)
    missing = {name: len(owned) if is_table(name) else 1 for name in tensors}
    for path in paths:
        try:
            with safe_open(path, "pt") as shard:
                names, numbers = set(shard.keys()) & set(tensors), shard.get_tensor(NUMBERS).clone()
                for name in filter(lambda name: not is_table(name), names):
                    tensors[name].copy_(shard.get_tensor(name).view(tensors[name].shape))
                    missing[name] -= 1
            for name in filter(is_table, names):
                missing[name] -= _copy_rows(path, name, numbers, tensors[name], owned)
        except (SafetensorError, RuntimeError, IndexError) as error:
            raise DglkgError(f"{path} is damaged or does not fit this run: {error}") from None
    if any(missing.values()):
        raise DglkgError(f"the checkpoint {', '.join(map(str, paths))} is incomplete; restore it from a copy")


def _copy_rows(path: Path, name: str, numbers: Tensor, table: Tensor, owned: Tensor) -> int:
    """Copy into `table` those of a file's rows that this rank owns, and return how many they are."""
    places = torch.searchsorted(owned, numbers)
    wanted = torch.cat([owned, owned.new_full((1,), -1)])[places] == numbers
    for start in range(0, len(numbers), ROWS_AT_ONCE):
        chunk = slice(start, min(start + ROWS_AT_ONCE, len(numbers)))
        if wanted[chunk].any():
            # The file is mapped again for each chunk, so that a whole table is never in memory.
            with safe_open(path, "pt") as shard:
                rows = shard.get_slice(name)[chunk][wanted[chunk]]
            table[places[chunk][wanted[chunk]]] = rows.to(table)
    return int(wanted.sum())
