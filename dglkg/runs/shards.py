"""Tensors on disk, in one file for each rank.

The rows of one weight, the *table*, are divided among the ranks, and each file lists the node numbers of its
rows. So any number of ranks can load what any other number saved. Rank 0 stores the other weights.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dglkg.errors import DglkgError
from dglkg.storage import atomic_file, checksum

TABLE = "entities"
NUMBERS = "numbers"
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


def read_weights(paths: list[Path]) -> dict[str, np.ndarray]:
    """A whole checkpoint, with the ranks' rows put back in the order of their numbers."""
    try:
        shards = [load_file(path) for path in paths]
        # The copies stay valid when a training that is still running deletes the files.
        weights = {
            name: tensor.clone() for shard in shards for name, tensor in shard.items() if name != TABLE
        }
        if TABLE in shards[0] and NUMBERS in shards[0]:
            del weights[NUMBERS]
            order = torch.cat([shard[NUMBERS] for shard in shards]).argsort()
            weights[TABLE] = torch.cat([shard[TABLE] for shard in shards])[order]
        elif TABLE in shards[0]:
            weights[TABLE] = shards[0][TABLE].clone()
    except (SafetensorError, RuntimeError, IndexError, KeyError) as error:
        raise DglkgError(f"the checkpoint {', '.join(map(str, paths))} is damaged: {error}") from None
    return {name: tensor.numpy() for name, tensor in weights.items()}


def load_into(network: Network, weights: Mapping[str, np.ndarray], device: torch.device) -> Network:
    """Give a network its stored weights for serving. On a CPU they are shared, not copied."""
    try:
        network.load_state_dict(
            {name: torch.from_numpy(array) for name, array in weights.items()}, assign=True
        )
    except RuntimeError as error:
        raise DglkgError(f"the stored weights do not fit this run's settings and data: {error}") from None
    return network.requires_grad_(False).eval().to(device)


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
    wanted = torch.isin(numbers, owned)
    for start in range(0, len(numbers), ROWS_AT_ONCE):
        chunk = slice(start, min(start + ROWS_AT_ONCE, len(numbers)))
        if wanted[chunk].any():
            # The file is mapped again for each chunk, so that a whole table is never in memory.
            with safe_open(path, "pt") as shard:
                rows = shard.get_slice(name)[chunk][wanted[chunk]]
            table[torch.searchsorted(owned, numbers[chunk][wanted[chunk]])] = rows.to(table)
    return int(wanted.sum())
