"""Choose the device, the kernel and the precision."""

import torch

from dglkg.errors import DglkgError
from dglkg.graph.backend import dgl_has_cuda


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise DglkgError(f"--device is auto, cpu or cuda, not {name!r}")
    if name == "cuda" and not torch.cuda.is_available():
        raise DglkgError("--device cuda: torch sees no GPU here; use --device cpu, or see `dglkg doctor`")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", local_rank % torch.cuda.device_count())


def dgl_device(device: torch.device) -> torch.device:
    """Where DGL's own operations run: on the host, unless this DGL has CUDA."""
    return device if device.type == "cuda" and dgl_has_cuda() else torch.device("cpu")


def choose_kernel(name: str, device: torch.device) -> str:
    if name == "dgl" and dgl_device(device) != device:
        raise DglkgError("--kernel dgl: this DGL has no CUDA; use --kernel torch to train on the GPU")
    if name == "auto":
        return "dgl" if dgl_device(device).type == "cuda" else "torch"
    return name


def choose_precision(name: str, device: torch.device, worthwhile: bool) -> torch.dtype:
    """`auto` takes bfloat16 where the hardware has it and the products are large enough to gain."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native and worthwhile else torch.float32
