"""Counts and times over all the workers, for Prometheus."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from math import prod

import numpy as np
from prometheus_client import CollectorRegistry, Info, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

OTHER = "other"
WRITE_ROUTES = ("/events", "/hide", "/unhide", "/forget")
ROUTES = ("/recommend", "/similar", "/score", "/explain", "/items", "/health", *WRITE_ROUTES, OTHER)
STATUSES = ("200", "400", "401", "403", "404", "405", "408", "413", "422", "500", "503", "507", OTHER)
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # upper bounds, in seconds
DROP_REASONS = ("late_headers", "unread_answer", "too_many")
EVENTS = {
    "switches": "Times that a run was loaded and took over.",
    "failed_switches": "Times that a run could not be loaded, and the old one stayed.",
    "worker_restarts": "Workers that ended unasked and were replaced.",
    "personal_lists": "Lists of recommendations that came from the model.",
    "fallback_lists": "Lists of popular items, for someone of whom nothing is known.",
    "unlogged_answers": "Lists that were served, but could not be written to the answer log.",
}


def shared_zeros(*shape: int) -> np.ndarray:
    """An array that stays shared, for writing too, with processes that are forked later."""
    return np.frombuffer(mmap.mmap(-1, 8 * prod(shape)), np.float64).reshape(shape)


class Metrics:
    """Each live worker writes only to its own slot, so no lock is needed. A slot outlives its worker."""

    def __init__(self, slots: int) -> None:
        slots += 1
        self.slot = -1  # The last is the supervisor's. A worker sets this in its own process.
        self.statuses = shared_zeros(slots, len(ROUTES), len(STATUSES))
        self.buckets = shared_zeros(slots, len(ROUTES), len(BUCKETS) + 1)
        self.seconds = shared_zeros(slots, len(ROUTES))
        self.drops = {reason: shared_zeros(slots) for reason in DROP_REASONS}
        self.events = {name: shared_zeros(slots) for name in EVENTS}

    def count(self, event: str) -> None:
        self.events[event][self.slot] += 1

    def record(self, path: str, status: int, seconds: float) -> None:
        route = ROUTES.index(path if path in ROUTES else OTHER)
        outcome = STATUSES.index(str(status) if str(status) in STATUSES else OTHER)
        self.statuses[self.slot, route, outcome] += 1
        self.buckets[self.slot, route, bisect_left(BUCKETS, seconds)] += 1
        self.seconds[self.slot, route] += seconds

    def text(self, identity: Mapping[str, object]) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        # A folder's name need not be valid Unicode.
        labels = {key: str(identity[key]).encode(errors="replace").decode() for key in ("run", "id", "model")}
        Info("dglkg_run", "The run that is being served.", registry=registry).info(labels)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("dglkg_requests", "Requests answered.", labels=["route", "status"])
        times = HistogramMetricFamily("dglkg_request_seconds", "From headers to answer.", labels=["route"])
        for number, route in enumerate(ROUTES):
            for status, count in zip(STATUSES, self.statuses[:, number].sum(0), strict=True):
                if count or status == "200":
                    requests.add_metric([route, status], count)
            buckets = zip([*map(str, BUCKETS), "+Inf"], self.buckets[:, number].sum(0).cumsum(), strict=True)
            times.add_metric([route], list(buckets), self.seconds[:, number].sum())
        drops = CounterMetricFamily("dglkg_dropped_connections", "Connections cut off.", labels=["reason"])
        for reason, counts in self.drops.items():
            drops.add_metric([reason], counts.sum())
        yield from (requests, times, drops)
        totals = {event: counts.sum() for event, counts in self.events.items()}
        for event, meaning in EVENTS.items():
            yield CounterMetricFamily(f"dglkg_{event}", meaning, totals[event])
        share = totals["fallback_lists"] / max(totals["fallback_lists"] + totals["personal_lists"], 1)
        yield GaugeMetricFamily("dglkg_fallback_share", "Of all lists since the server started.", share)
