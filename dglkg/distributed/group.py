"""The ranks of a job and their collectives. One process is a group whose collectives do nothing."""

import atexit
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dglkg.errors import DglkgError, RankLost, option
from dglkg.graph.devices import GPU_FAULT_VARIABLE, choose_device, gpu_fault

DEFAULT_TIMEOUT_SECONDS = 600
LONG_TIMEOUT = timedelta(days=2)


class Group:
    """A process that works alone. `TorchGroup` does the same among several ranks.

    Every rank must call the same collectives in the same order.
    """

    rank, size = 0, 1
    local_size = 1  # the number of ranks on this host
    connected = False
    backend: str | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = {"exchange": 0.0, "waiting": 0.0}  # counted only when debugging
        self.bytes_sent = 0

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of every rank's tensor, on every rank."""
        return self.start_sum(tensor)()

    def start_sum(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Start a `sum`, and return a function that waits for it."""
        return lambda: tensor

    def gather(self, tensor: Tensor) -> list[Tensor]:
        """Every rank's tensor, on every rank. They may differ in length."""
        return [tensor]

    def agree(self, work: Callable[[], Any]) -> list[Any]:
        """Do `work` on every rank and return all the results, which must be values that JSON can hold.

        A `DglkgError` or `OSError` on one rank is raised on all, so that none is left waiting.
        """
        return [work()]

    def first(self, work: Callable[[], Any]) -> Any:
        """Do `work` on rank 0 while the others wait, and give all of them its result."""
        return self.agree(work if self.rank == 0 else lambda: None)[0]

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Callable[[], Tensor]:
        """Start an all-to-all exchange of rows.

        Args:
            rows: The rows to send, grouped by the rank that gets them.
            sent: How many rows go to each rank.
            received: How many rows come from each rank.

        Returns:
            A function that waits for the incoming rows and returns them, grouped by their sender.
        """
        return lambda: rows

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """Lift the time-out while one rank does long work. A rank that dies is still noticed at once."""
        yield

    def abandon(self) -> None:
        """Call this when this rank has failed, so that it exits without waiting for the others."""


ALONE = Group(torch.device("cpu"))  # for work that a process does by itself, even under torchrun


class TorchGroup(Group):
    """The processes that torchrun started.

    Tensors on a GPU travel over the default process group. Tensors on the host, such as the results of
    `agree`, travel over a second one, which is always gloo.
    """

    connected = True
    timed = False

    def __init__(self, device_name: str) -> None:
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        timeout = timedelta(seconds=float(os.environ.get("DGLKG_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)))
        store, self.rank, self.size = next(dist.rendezvous("env://", timeout=timeout))
        if self.local_size == self.size:
            # torchrun's store outlives a restart, with the dead ranks' addresses in it, so each attempt gets
            # its own prefix. Several hosts may count their restarts differently, and for those the launch
            # scripts ask torchrun for a new store.
            store = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        self._share_gpu_faults(store, wants_gpu=device_name != "cpu")
        super().__init__(_take_device(device_name))

        # NCCL refuses two ranks on one GPU, so those send their tensors through the host.
        nccl = self.device.type == "cuda" and self.local_size <= torch.cuda.device_count()
        self.backend = "nccl" if nccl else "gloo"
        self._transport_device = self.device if nccl else torch.device("cpu")
        self._check_same_device(store)
        dist.init_process_group(
            self.backend, store=store, rank=self.rank, world_size=self.size, timeout=timeout
        )
        self._host_group = dist.new_group(backend="gloo", timeout=timeout)
        self._patient_group = dist.new_group(backend="gloo", timeout=LONG_TIMEOUT)
        if nccl and threading.current_thread() is threading.main_thread():
            # Python cannot run a signal handler while it waits for the GPU, so let SIGTERM end the process.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _share_gpu_faults(self, store: dist.Store, wants_gpu: bool) -> None:
        """If one rank cannot use its GPU then none may, so that all take the CPU or all fail together."""
        fault = gpu_fault() if wants_gpu else None
        store.set(f"dglkg-gpu-{self.rank}", f"rank {self.rank}: {fault}" if fault else "")
        if wants_gpu:
            faults = store.multi_get([f"dglkg-gpu-{rank}" for rank in range(self.size)])
            os.environ[GPU_FAULT_VARIABLE] = next(filter(None, faults), b"").decode()

    def _check_same_device(self, store: dist.Store) -> None:
        """All ranks draw the same batch from a seed, and what a seed gives depends on the kind of device."""
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "a CPU"
        ours = f"{self.backend} on {name}"
        if (theirs := store.compare_set("dglkg-device", "", ours).decode()) != ours:
            raise DglkgError(
                f"rank {self.rank} would use {ours} and another {theirs}; use hosts that are alike"
            )

    @contextmanager
    def patiently(self) -> Iterator[None]:
        usual, self._host_group = self._host_group, self._patient_group
        try:
            yield
        finally:
            self._host_group = usual

    def abandon(self) -> None:
        if self.backend == "nccl":
            # An orderly end would wait for ranks that are still inside a collective.
            atexit.unregister(dist.destroy_process_group)

    @contextmanager
    def _timing(self) -> Iterator[None]:
        """When debugging, time a collective. A barrier first separates out the wait for slower ranks."""
        if not self.timed:
            yield
            return
        synchronise(self.device)
        start = time.perf_counter()
        _wait(dist.barrier(self._host_group, async_op=True))
        met = time.perf_counter()
        yield
        synchronise(self.device)
        self.seconds["waiting"] += met - start
        self.seconds["exchange"] += time.perf_counter() - met

    def start_sum(self, tensor: Tensor) -> Callable[[], Tensor]:
        with self._timing():
            total = tensor.to(self._transport_device, copy=True).contiguous()
            return self._awaited(dist.all_reduce(total, async_op=True), total, tensor.device)

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Callable[[], Tensor]:
        with self._timing():
            process_group = None if rows.is_cuda else self._host_group
            outgoing = rows.detach().to(self._transport_device if rows.is_cuda else "cpu").contiguous()
            incoming = outgoing.new_empty(sum(received), *rows.shape[1:])
            self.bytes_sent += outgoing[:1].nbytes * (len(outgoing) - sent[self.rank])
            work = dist.all_to_all_single(incoming, outgoing, received, sent, process_group, async_op=True)
            return self._awaited(work, incoming, rows.device)

    def _awaited(self, work: Any, result: Tensor, device: torch.device) -> Callable[[], Tensor]:
        if self.timed:
            _wait(work)

        def arrived() -> Tensor:
            _wait(work)
            return result.to(device)

        return arrived

    def gather(self, tensor: Tensor) -> list[Tensor]:
        length = torch.tensor([len(tensor)])
        lengths = [torch.empty_like(length) for _ in range(self.size)]
        _wait(dist.all_gather(lengths, length, self._host_group, async_op=True))
        received = [int(length) for length in lengths]
        incoming = torch.empty(sum(received), *tensor.shape[1:], dtype=tensor.dtype)
        outgoing = torch.cat([tensor.cpu()] * self.size)
        sent = [len(tensor)] * self.size
        _wait(dist.all_to_all_single(incoming, outgoing, received, sent, self._host_group, async_op=True))
        return list(incoming.to(tensor.device).split(received))

    def agree(self, work: Callable[[], Any]) -> list[Any]:
        try:
            outcome = {"result": work()}
        except (DglkgError, OSError) as error:
            outcome = {"error": f"{error} (rank {self.rank})" if self.rank else str(error)}
        message = torch.frombuffer(bytearray(json.dumps(outcome).encode()), dtype=torch.uint8)
        outcomes = [json.loads(message.numpy().tobytes()) for message in self.gather(message)]
        if errors := [outcome["error"] for outcome in outcomes if "error" in outcome]:
            raise DglkgError(errors[0])
        return [outcome["result"] for outcome in outcomes]


def _wait(work: Any) -> None:
    try:
        work.wait()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise RankLost(
            f"lost touch with another rank; continue with {option('resume', True)} ({cause})"
        ) from None


def synchronise(device: torch.device) -> None:
    """Wait until the device has done all the work that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


_job: TorchGroup | None = None  # It lasts as long as the process, so that one script may train several times.


def connect(device: str = "cpu", timed: bool = False) -> Group:
    """The group of ranks that torchrun's environment describes, or else this process alone.

    Args:
        device: "auto", "cpu" or "cuda". Each rank of a host takes a GPU of its own.
        timed: Whether to time the collectives. They then no longer overlap with other work.
    """
    global _job
    several = "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if not (several or os.environ.get("DGLKG_FORCE_COLLECTIVES") == "1"):
        return Group(_take_device(device))
    if not dist.is_initialized():
        _job = TorchGroup(device)
        atexit.register(dist.destroy_process_group)
        # gloo's threads need the GIL to free their last tensors, and abort the process if Python has begun to
        # shut down by then. A short sleep lets them finish.
        atexit.register(time.sleep, 0.1)
    if _job is None or _job.device != _take_device(device):
        raise DglkgError("under torchrun, dglkg starts the process group itself, once, for one device")
    _job.timed = timed
    return _job


def _take_device(name: str) -> torch.device:
    """Choose the device. A GPU becomes CUDA's current one, which NCCL uses."""
    device = choose_device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
