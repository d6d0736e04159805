"""Choose the device, the kernel, the precision and the number of threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from dglkg.arguments import check_choice
from dglkg.errors import DglkgError, option
from dglkg.graph.backend import dgl_has_cuda
from dglkg.progress import log
from dglkg.resources import usable_cores

DEVICE_FILES = Path("/dev")
# What the ranks of a job found: why one cannot use its GPU, or "" if all can. A rank's child process inherits
# it, and so does not try a GPU that its parent may hold exclusively.
GPU_FAULT_VARIABLE = "DGLKG_GPU_FAULT"


def choose_device(name: str) -> torch.device:
    """The device to compute on.

    Args:
        name: "cpu", "cuda", or "auto" for a GPU if torch can use one. With "auto", a GPU that torch cannot
            use is a warning, or an error if the variable DGLKG_REQUIRE_GPU is 1. "cpu" leaves CUDA
            untouched, so the process may still fork.
    """
    check_choice("device", name, ("auto", "cpu", "cuda"))
    if name == "cpu":
        return torch.device("cpu")
    fault = os.environ[GPU_FAULT_VARIABLE] if GPU_FAULT_VARIABLE in os.environ else gpu_fault()
    if not fault and torch.cuda.is_available():
        return _own_gpu()
    if name == "cuda" or os.environ.get("DGLKG_REQUIRE_GPU") == "1":
        cause = fault or "torch sees no GPU here"
        raise DglkgError(f"{cause}; see `dglkg doctor`, or use {option('device', 'cpu')}")
    if fault:
        _warn_once(f"{fault}; using the CPU")
    return torch.device("cpu")


def gpu_fault() -> str | None:
    """Why torch cannot use this process's NVIDIA GPU. None if it can, or there is none, or it is hidden."""
    if torch.cuda.is_available():
        return _kernel_fault(_own_gpu())
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not any(DEVICE_FILES.glob("nvidia[0-9]*")):
        return None
    if torch.version.cuda is None:
        return f"this host has a GPU, but torch {torch.__version__} is built without CUDA"
    return (
        f"this host has a GPU that torch {torch.__version__} cannot use (it needs a driver for CUDA "
        f"{torch.version.cuda}; `nvidia-smi` shows the driver's version)"
    )


def _own_gpu() -> torch.device:
    """Under torchrun, the ranks of a host take its GPUs in turn."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


@cache
def _kernel_fault(gpu: torch.device) -> str | None:
    """Try one small kernel. torch calls a GPU available even if it was built with no kernels for it."""
    try:
        torch.ones(2, device=gpu).sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return f"this host has a GPU that torch {torch.__version__} cannot use ({gpu} failed with: {cause})"
    return None


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def default_threads(local_ranks: int = 1) -> int:
    """The threads for one process, when the user gives no number. A container's CPU quota counts.

    A process that is alone on its host keeps torch's own number, which follows OMP_NUM_THREADS. Several
    ranks divide the cores, since torchrun would leave each with one thread.
    """
    if local_ranks == 1:
        return min(torch.get_num_threads(), usable_cores())
    return max(1, usable_cores() // local_ranks)


def dgl_device(device: torch.device) -> torch.device:
    """Where DGL's own operations run: on the host, unless this DGL has CUDA."""
    return device if device.type == "cuda" and dgl_has_cuda(device) else torch.device("cpu")


def choose_kernel(name: str, device: torch.device) -> str:
    """The kernel that sums over edges. "auto" is "dgl" on a GPU that DGL can use, and otherwise "torch"."""
    if name == "dgl" and dgl_device(device) != device:
        raise DglkgError(
            f"{option('kernel', 'dgl')}: this DGL has no CUDA; "
            f"use {option('kernel', 'torch')} to train on the GPU"
        )
    if name == "auto":
        return "dgl" if dgl_device(device).type == "cuda" else "torch"
    return name


def choose_precision(name: str, device: torch.device, worthwhile: bool) -> torch.dtype:
    """The type to multiply in. "auto" is bfloat16 if the hardware has it and `worthwhile` is true.

    Callers pass `worthwhile` when their matrix products are large enough to gain from it.
    """
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native and worthwhile else torch.float32


def fits_on(device: torch.device, size: int) -> bool:
    """Whether so many bytes leave a GPU half of its free memory for the steps."""
    return device.type != "cuda" or 2 * size <= torch.cuda.mem_get_info(device)[0]


@contextmanager
def using_threads(count: int | None, local_ranks: int = 1) -> Iterator[None]:
    """Give torch this many threads, or the default, and afterwards those that it had."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or default_threads(local_ranks))
    try:
        yield
    finally:
        torch.set_num_threads(before)
