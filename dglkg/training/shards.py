"""Tensors on disk, a file a rank. Table rows are keyed by global number, so any world size loads them."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dglkg.errors import DglkgError
from dglkg.storage import sync
from dglkg.training.adam import TABLE

ROWS_AT_ONCE = 2**16


def is_table(name: str) -> bool:
    return name.rpartition(".")[2] == TABLE


def write_shard(path: Path, tensors: dict[str, Tensor], owned: Tensor, with_shared: bool) -> None:
    kept = {name: tensor for name, tensor in tensors.items() if with_shared or is_table(name)}
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in {**kept, "numbers": owned}.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        save_file(stored, path)
    except SafetensorError as error:
        raise DglkgError(f"could not write {path}: {error}") from None
    sync(path)


@torch.no_grad()
def read_shards(paths: Iterable[Path], tensors: dict[str, Tensor], owned: Tensor) -> None:
    """Fill `tensors` in place, the tables with the rows of the sorted numbers `owned`."""
    owned, paths = owned.cpu(), list(paths)
    missing = {name: len(owned) if is_table(name) else 1 for name in tensors}
    for path in paths:
        try:
            with safe_open(path, "pt") as shard:
                names, numbers = set(shard.keys()) & set(tensors), shard.get_tensor("numbers").clone()
            mine = torch.isin(numbers, owned)
            for name in names:
                missing[name] -= _fill(path, name, tensors[name], numbers, mine, owned)
        except (SafetensorError, RuntimeError, IndexError) as error:
            raise DglkgError(f"{path} is damaged or does not fit this run: {error}") from None
    if any(missing.values()):
        raise DglkgError(f"the checkpoint {', '.join(map(str, paths))} is incomplete; restore it from a copy")


def _fill(path: Path, name: str, target: Tensor, numbers: Tensor, mine: Tensor, owned: Tensor) -> int:
    if not is_table(name):
        with safe_open(path, "pt") as shard:
            target.copy_(shard.get_tensor(name).view(target.shape))
        return 1
    for start in range(0, len(numbers), ROWS_AT_ONCE):
        chunk = slice(start, min(start + ROWS_AT_ONCE, len(numbers)))
        if mine[chunk].any():
            with safe_open(path, "pt") as shard:  # mapped anew, so that a whole table is never resident
                rows = shard.get_slice(name)[chunk][mine[chunk]]
            target[torch.searchsorted(owned, numbers[chunk][mine[chunk]])] = rows.to(target)
    return int(mine.sum())
