"""`info` and `doctor`."""

import platform
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import dglkg
from dglkg.cli.console import emit
from dglkg.cli.options import Json
from dglkg.storage import Manifest


def info(
    folder: Annotated[Path, Argument(help="A DATA, PARTS or RUN folder.")], as_json: Json = False
) -> None:
    """Check a folder's files, and say what it holds."""
    from dglkg.data.dataset import data_manifest

    manifest = Manifest.read(folder, "data", "parts", "run")
    manifest.verify()
    details, summary = manifest.details, data_manifest(folder).details["summary"]
    held: dict[str, Any] = summary
    if manifest.kind == "parts":
        held = {**details, "data": summary}
    elif manifest.kind == "run":
        progress = details["progress"]
        outcome = progress["result"] or {name: progress[name] for name in ("epochs", "best_epoch")}
        held = {"model": details["model"], "finished": bool(progress["result"]), **outcome}
        held |= {"config": details["config"], "data": summary}
    emit({"kind": manifest.kind, "fingerprint": manifest.fingerprint, **held}, as_json)


def doctor(as_json: Json = False) -> None:
    """Report versions, the devices that torch and DGL can use, and the kernel chosen."""
    import torch

    from dglkg.graph.backend import dgl, dgl_has_cuda
    from dglkg.graph.devices import choose_device, choose_kernel, choose_precision

    device = choose_device("auto")
    versions = {"dglkg": dglkg.__version__, "python": platform.python_version(), "dgl": dgl.__version__}
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    result = {
        "versions": versions
        | {name: version(name) for name in ("torch", "numpy", "pandas", "pyarrow", "numba")},
        "devices": {
            "torch": ["cpu", "cuda"] if device.type == "cuda" else ["cpu"],
            "dgl": ["cpu", "cuda"] if dgl_has_cuda() else ["cpu"],
        },
        "gpus": gpus,
        "device": device.type,
        "kernel": choose_kernel("auto", device),
        "precision_on_large_graphs": str(choose_precision("auto", device, True)).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "tensorboard": find_spec("tensorboard") is not None,
    }
    emit(result, as_json)
