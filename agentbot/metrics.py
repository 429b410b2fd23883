"""What the daemon counts. It holds no message text, and prometheus-client is loaded only when someone asks."""

import bisect
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_BOUNDS = (0.005, 0.01, 0.05, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


@dataclass
class Counter:
    name: str
    help: str
    label: str
    values: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, label: str, amount: float = 1) -> None:
        self.values[label] += amount


@dataclass
class Gauge:
    name: str
    help: str
    value: float = 0

    @contextlib.contextmanager
    def track(self) -> Iterator[None]:
        self.value += 1
        try:
            yield
        finally:
            self.value -= 1


@dataclass
class Histogram:
    name: str
    help: str
    counts: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS) + 1))
    total: float = 0

    def observe(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(_BOUNDS, seconds)] += 1
        self.total += seconds


turns = Counter("turns", "Turns that ended.", "ending")
turn_seconds = Histogram("turn_seconds", "From the start of a turn to its stored answer.")
jobs_ended = Counter("jobs", "Jobs that ended.", "state")
jobs_open = Gauge("jobs_open", "Running and queued jobs.")
tokens = Counter("tokens", "Tokens used.", "kind")
cost = Counter("cost_dollars", "Spend on models with a known price.", "model")
inbox_depth = Gauge("inbox_depth", "Messages and events that wait for a model.")
outbox_depth = Gauge("outbox_depth", "Messages that wait to be sent.")
loop_lag = Histogram("event_loop_lag_seconds", "How late a timer fires.")


def exposition() -> bytes:
    from prometheus_client import CollectorRegistry, ProcessCollector, core, generate_latest

    class Collector:
        def collect(self) -> Iterator[Any]:
            for counter in (turns, jobs_ended, tokens, cost):
                family = core.CounterMetricFamily(f"agentbot_{counter.name}", counter.help, labels=[counter.label])
                for label, value in list(counter.values.items()):
                    family.add_metric([label], value)
                yield family
            for gauge in (jobs_open, inbox_depth, outbox_depth):
                yield core.GaugeMetricFamily(f"agentbot_{gauge.name}", gauge.help, gauge.value)
            for times in (turn_seconds, loop_lag):
                buckets = list(zip((*map(str, _BOUNDS), "+Inf"), itertools.accumulate(times.counts), strict=True))
                yield core.HistogramMetricFamily(f"agentbot_{times.name}", times.help, buckets, times.total)

    registry = CollectorRegistry()
    registry.register(Collector())
    ProcessCollector(registry=registry)
    return generate_latest(registry)
