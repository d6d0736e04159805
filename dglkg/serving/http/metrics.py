"""Counts of requests and their times, over all the workers, in Prometheus's text format."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from math import prod

import numpy as np

OTHER = "other"
ROUTES = ("/recommend", "/similar", "/score", "/explain", "/items", "/health", OTHER)
STATUSES = ("200", "400", "401", "403", "404", "405", "408", "413", "422", "500", "503", OTHER)
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # upper bounds, in seconds
EVENTS = {
    "switches": "Times that a run was loaded and took over.",
    "failed_switches": "Times that a run could not be loaded, and the old one stayed.",
    "worker_restarts": "Workers that ended unasked and were replaced.",
}


def shared_zeros(*shape: int) -> np.ndarray:
    """An array that stays shared, for writing too, with processes that are forked later."""
    return np.frombuffer(mmap.mmap(-1, 8 * prod(shape)), np.float64).reshape(shape)


class Metrics:
    """Each live worker writes only to its own slot, so no lock is needed. A slot outlives its worker."""

    def __init__(self, slots: int) -> None:
        self.slot = 0  # A worker sets this in its own process.
        self.statuses = shared_zeros(slots, len(ROUTES), len(STATUSES))
        self.buckets = shared_zeros(slots, len(ROUTES), len(BUCKETS) + 1)
        self.seconds = shared_zeros(slots, len(ROUTES))
        self.events = {name: shared_zeros(1) for name in EVENTS}

    def record(self, path: str, status: int, seconds: float) -> None:
        route = ROUTES.index(path if path in ROUTES else OTHER)
        self.statuses[
            self.slot, route, STATUSES.index(str(status) if str(status) in STATUSES else OTHER)
        ] += 1
        self.buckets[self.slot, route, bisect_left(BUCKETS, seconds)] += 1
        self.seconds[self.slot, route] += seconds

    def count(self, event: str) -> None:
        self.events[event] += 1

    def text(self, identity: Mapping[str, object]) -> str:
        return "\n".join([*self._request_lines(), *self._run_lines(identity), ""])

    def _request_lines(self) -> Iterator[str]:
        yield from _heading("dglkg_requests_total", "counter", "Requests answered.")
        for route, counts in zip(ROUTES, self.statuses.sum(0), strict=True):
            for status, count in zip(STATUSES, counts, strict=True):
                if count or status == "200":
                    yield f'dglkg_requests_total{{route="{route}",status="{status}"}} {count:.0f}'
        name = "dglkg_request_seconds"
        yield from _heading(name, "histogram", "The time from a request's headers to its answer.")
        totals = zip(ROUTES, self.buckets.sum(0).cumsum(1), self.seconds.sum(0), strict=True)
        for route, counts, seconds in totals:
            for bound, count in zip((*BUCKETS, "+Inf"), counts, strict=True):
                yield f'{name}_bucket{{route="{route}",le="{bound}"}} {count:.0f}'
            yield f'{name}_sum{{route="{route}"}} {seconds:.6f}'
            yield f'{name}_count{{route="{route}"}} {counts[-1]:.0f}'

    def _run_lines(self, identity: Mapping[str, object]) -> Iterator[str]:
        for event, meaning in EVENTS.items():
            yield from _heading(f"dglkg_{event}_total", "counter", meaning)
            yield f"dglkg_{event}_total {self.events[event][0]:.0f}"
        yield from _heading("dglkg_run_info", "gauge", "The run that is being served.")
        labels = ",".join(f'{name}="{_escaped(identity[name])}"' for name in ("run", "id", "model"))
        yield f"dglkg_run_info{{{labels}}} 1"


def _heading(name: str, kind: str, meaning: str) -> list[str]:
    return [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]


def _escaped(label: object) -> str:
    return str(label).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
