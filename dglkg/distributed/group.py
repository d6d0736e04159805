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
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dglkg.errors import DglkgError, RankLost
from dglkg.graph.devices import choose_device

PATIENT = timedelta(days=2)


class Group:
    """One process alone."""

    rank, size, local_size = 0, 1, 1
    connected = False

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = {"exchange": 0.0, "waiting": 0.0}
        self.bytes_sent = 0

    def sum(self, tensor: Tensor) -> Tensor:
        return tensor

    def gather(self, tensor: Tensor) -> list[Tensor]:
        """Every rank's tensor, on every rank. They may differ in length."""
        return [tensor]

    def agree(self, work: Callable[[], Any]) -> list[Any]:
        """Do `work` on every rank and return all results. One rank's failure is raised on all."""
        return [work()]

    def first(self, work: Callable[[], Any]) -> Any:
        """Do `work` on rank 0 while the others wait, and give all of them its result."""
        return self.agree(work if self.rank == 0 else lambda: None)[0]

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Callable[[], Tensor]:
        """Start to send each rank its run of `rows`. The function returned waits for those that arrive."""
        return lambda: rows

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """Lift the time-out during one rank's long work. A dead peer closes its sockets, and is seen."""
        yield

    def abandon(self) -> None:
        """This rank has failed, perhaps alone."""


class TorchGroup(Group):
    """The processes that torchrun started."""

    connected = True
    timed = False

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        # NCCL refuses two ranks on one GPU; those go through the host.
        nccl = device.type == "cuda" and self.local_size <= torch.cuda.device_count()
        self.wire = device if nccl else torch.device("cpu")
        timeout = timedelta(seconds=float(os.environ.get("DGLKG_TIMEOUT", 600)))
        store, self.rank, self.size = next(dist.rendezvous("env://", timeout=timeout))
        if self.local_size == self.size:
            # torchrun's store outlives a restart, with the dead ranks' addresses in it. Agents on
            # several hosts count restarts apart, so launch/ gives those a fresh store instead.
            store = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        backend = "nccl" if nccl else "gloo"
        # Each rank draws the global batch by itself, and what a seed gives depends on the kind of device.
        ours = f"{backend} on {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'a CPU'}"
        if (theirs := store.compare_set("dglkg-device", "", ours).decode()) != ours:
            raise DglkgError(
                f"rank {self.rank} would use {ours} and another {theirs}; use hosts that are alike"
            )
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=timeout)
        self.control, self.patient = (
            dist.new_group(backend="gloo", timeout=wait) for wait in (timeout, PATIENT)
        )
        if nccl and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # no Python handler runs during a wait for the GPU

    @contextmanager
    def patiently(self) -> Iterator[None]:
        usual, self.control = self.control, self.patient
        try:
            yield
        finally:
            self.control = usual

    def abandon(self) -> None:
        if self.wire.type == "cuda":  # an orderly end would wait for peers that are inside a collective
            atexit.unregister(dist.destroy_process_group)

    @contextmanager
    def _clocked(self) -> Iterator[None]:
        """With --debug, a barrier first parts the wait for slower ranks from the exchange itself."""
        if not self.timed:
            yield
            return
        synchronise(self.device)
        start = time.perf_counter()
        _wait(dist.barrier(self.control, async_op=True))
        met = time.perf_counter()
        yield
        synchronise(self.device)
        self.seconds["waiting"] += met - start
        self.seconds["exchange"] += time.perf_counter() - met

    def sum(self, tensor: Tensor) -> Tensor:
        with self._clocked():
            total = tensor.to(self.wire, copy=True).contiguous()
            _wait(dist.all_reduce(total, async_op=True))
        return total.to(tensor.device)

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Callable[[], Tensor]:
        with self._clocked():
            over = None if rows.is_cuda else self.control
            outgoing = rows.detach().to(self.wire if rows.is_cuda else "cpu").contiguous()
            incoming = outgoing.new_empty(sum(received), *rows.shape[1:])
            self.bytes_sent += outgoing[:1].nbytes * (len(outgoing) - sent[self.rank])
            work = dist.all_to_all_single(incoming, outgoing, received, sent, over, async_op=True)
            if self.timed:
                _wait(work)
        device = rows.device

        def arrived() -> Tensor:
            _wait(work)
            return incoming.to(device)

        return arrived

    def gather(self, tensor: Tensor) -> list[Tensor]:
        length = torch.tensor([len(tensor)])
        lengths = [torch.empty_like(length) for _ in range(self.size)]
        _wait(dist.all_gather(lengths, length, self.control, async_op=True))
        received = [int(length) for length in lengths]
        incoming = torch.empty(sum(received), *tensor.shape[1:], dtype=tensor.dtype)
        outgoing = torch.cat([tensor.cpu()] * self.size)
        sent = [len(tensor)] * self.size
        _wait(dist.all_to_all_single(incoming, outgoing, received, sent, self.control, async_op=True))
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
        raise RankLost(f"lost touch with another rank; continue with --resume ({cause})") from None


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def join(device: str = "cpu", timed: bool = False) -> Group:
    """The group that torchrun's environment describes, or this process alone."""
    chosen = choose_device(device, int(os.environ.get("LOCAL_RANK", 0)))
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    several = "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if not (several or os.environ.get("DGLKG_FORCE_COLLECTIVES") == "1"):
        return Group(chosen)
    group = _connect(chosen)
    group.timed = timed
    return group


@cache  # for the life of the process, so that one script may train several times
def _connect(device: torch.device) -> TorchGroup:
    if dist.is_initialized():
        raise DglkgError("under torchrun, dglkg starts the process group itself, once, for one device")
    group = TorchGroup(device)
    atexit.register(dist.destroy_process_group)
    # gloo's threads free the last tensors under the GIL, and abort the process if Python has begun to end.
    atexit.register(time.sleep, 0.1)
    return group
