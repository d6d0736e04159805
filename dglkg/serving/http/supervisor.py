"""The server's first process. It loads runs and forks workers, and answers no request itself.

A forked worker maps the supervisor's memory, and nothing writes to a loaded run. So all the workers share
one copy of it, including the vectors and indexes that are computed at load, whatever the model is. To switch
runs, the supervisor loads the new one while the old workers go on answering, and then replaces them. The
listening socket stays open throughout.
"""

import asyncio
import gc
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.context import ForkProcess
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dglkg.data.journal import Journal, JournalUnavailable
from dglkg.progress import log
from dglkg.resources import release_free_memory
from dglkg.serving.http.app import create_app
from dglkg.serving.http.guard import Access
from dglkg.serving.http.metrics import Metrics
from dglkg.serving.http.served_run import ServedRun, Wording
from dglkg.serving.http.worker import FINISHING_SECONDS, WorkerServer
from dglkg.storage import MANIFEST
from dglkg.storage.manifest import unchecked_manifest

POLL_SECONDS = 0.1
# The workers of at most this many runs are alive at once. A further switch waits for the oldest to end.
GENERATIONS = 3


class Worker(NamedTuple):
    process: ForkProcess
    slot: int  # in the metrics
    # Our end of a pipe on which nothing is sent. The worker retires when it closes, as it does if we die.
    lifeline: Connection


class Target(NamedTuple):
    folder: Path
    version: tuple[int, int] | None  # of its manifest, which each commit replaces


class Supervisor:
    def __init__(
        self, path: Path, wording: Wording, journal: Journal | None, size: int, listener: socket.socket
    ) -> None:
        self.path, self.wording, self.size, self.listener = path.absolute(), wording, size, listener
        self.journal, self.metrics = journal, Metrics(GENERATIONS * size)
        self.workers: list[Worker] = []
        self.should_reload = self.should_stop = False

    def serve(
        self, access: Access, answer_log: Path | None, on_ready: Callable[[dict[str, Any]], None]
    ) -> None:
        """Serve until SIGTERM or SIGINT. `on_ready` is given the first run's identity."""
        # Workers compute on one thread each. That is also what makes a fork safe: OpenMP's threads are not
        # copied into a child, which would wait for them for ever.
        torch.set_num_threads(1)
        with _handling(self._ask_to_reload, signal.SIGHUP):
            self.last_tried = self._target()
            self.app = create_app(
                ServedRun(self.last_tried.folder, self.wording, self.journal),
                self.metrics,
                access,
                answer_log,
            )
            self.listener.listen()
            with _handling(self._ask_to_stop, signal.SIGTERM, signal.SIGINT):
                try:
                    self._start_workers()
                    on_ready(self.app.state.run.identity)
                    self._watch()
                finally:
                    self._stop_workers()

    def _ask_to_reload(self, *_: object) -> None:
        self.should_reload = True

    def _ask_to_stop(self, *_: object) -> None:
        self.should_stop = True

    def _target(self) -> Target:
        folder = Path(os.path.realpath(self.path))
        try:
            manifest = (folder / MANIFEST).stat()
        except OSError:
            return Target(folder, None)
        return Target(folder, (manifest.st_ino, manifest.st_mtime_ns))

    def _is_replaced(self) -> bool:
        """Whether the link leads elsewhere, or the folder holds another run that has finished training."""
        target = self._target()
        if target.folder != self.last_tried.folder:
            return True
        if target != self.last_tried:
            self.last_tried = target
            return bool(
                unchecked_manifest(target.folder).get("details", {}).get("progress", {}).get("result")
            )
        return False

    def _watch(self) -> None:
        while not self.should_stop:
            self._forget_ended_workers()
            self._start_workers()
            has_room = len(self.workers) <= (GENERATIONS - 1) * self.size
            if has_room and (self.should_reload or self._is_replaced()):
                self._switch()
            time.sleep(POLL_SECONDS)

    def _switch(self) -> None:
        self.should_reload, self.last_tried = False, self._target()
        try:
            self.app.state.run = ServedRun(
                self.last_tried.folder, self.wording, self.journal, self.app.state.run.news.forgotten
            )
        except Exception as error:  # Whatever is wrong with the new run, the old one must keep serving.
            log.error(f"still serving {self.app.state.run.identity['run']}, because: {error}")
            self.metrics.count("failed_switches")
            return
        finally:
            release_free_memory()  # One of the two runs has been dropped, and a run is large.
        # New connections wait in the socket's backlog for the moment between these two steps.
        for worker in self.workers:
            worker.lifeline.close()
        self._start_workers()
        self.metrics.count("switches")
        log.info(f"now serving {self.last_tried.folder}")

    def _start_workers(self) -> None:
        """Fork workers until there are `size` that are not retiring."""
        if self.journal:
            self.journal.close()  # An SQLite connection must not cross a fork.
        while sum(not worker.lifeline.closed for worker in self.workers) < self.size:
            slot = min(set(range(GENERATIONS * self.size)) - {worker.slot for worker in self.workers})
            theirs, ours = Pipe(duplex=False)
            process = ForkProcess(target=self._work, args=(slot, theirs, ours), daemon=True)
            process.start()
            self.workers.append(Worker(process, slot, ours))
            theirs.close()

    def _work(self, slot: int, lifeline: Connection, supervisors_end: Connection) -> None:
        """The life of a worker, in its own process."""
        for inherited in (supervisors_end, *(worker.lifeline for worker in self.workers)):
            inherited.close()  # A pipe stays open while any process holds a copy of its end.
        # A collection writes to every object that it visits, which would copy the shared pages.
        gc.freeze()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # uvicorn handles this and SIGTERM while it serves.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.metrics.slot = slot
        with suppress(JournalUnavailable):
            # This opens the journal. While any connection is open, reading needs no room on the disk.
            self.app.state.run.news.unlisted()
        asyncio.run(WorkerServer(self.app, self.metrics, self.listener, lifeline).serve([self.listener]))

    def _forget_ended_workers(self) -> None:
        for worker in [worker for worker in self.workers if not worker.process.is_alive()]:
            # Ctrl-C reaches the workers too, and they may end before we have seen it.
            if not (worker.lifeline.closed or self.should_stop):
                log.warning(f"a worker ended with status {worker.process.exitcode}; starting another")
                self.metrics.count("worker_restarts")
            self.workers.remove(worker)
            worker.lifeline.close()
            worker.process.close()

    def _stop_workers(self) -> None:
        """Let each worker finish the requests that it has begun."""
        for worker in self.workers:
            worker.lifeline.close()
            worker.process.terminate()
        deadline = time.monotonic() + FINISHING_SECONDS
        for worker in self.workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
            worker.process.kill()


@contextmanager
def _handling(handler: Callable[..., None], *numbers: int) -> Iterator[None]:
    """Handle these signals for a while. Only the main thread can; elsewhere they are left as they are."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
