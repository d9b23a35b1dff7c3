"""What a load test finds. These are also the JSON report, so their names are public."""

from msgspec import Struct


class Latency(Struct):
    """In milliseconds, of the requests that succeeded."""

    mean: float
    min: float
    p50: float
    p75: float
    p90: float
    p95: float
    p99: float
    p999: float
    max: float


class Moment(Struct):
    """A slice of a step, which ends at `second`."""

    second: float
    throughput: float
    failed: int
    latency_ms: Latency | None


class Step(Struct):
    """One level of load. Without a rate, each connection sends as soon as it is answered."""

    concurrency: int
    rate: float | None
    seconds: float
    succeeded: int
    failed: int
    # By HTTP status, or "timeout", "connection" or "unsent".
    failures: dict[str, int]
    throughput: float
    latency_ms: Latency | None
    # Why the generator, and not the server, may have set these figures.
    warning: str | None
    timeline: list[Moment]


class Report(Struct, kw_only=True):
    url: str
    model: str
    version: str
    request: str
    started: str
    steps: list[Step] = []
    highest_rate: float | None = None
    max_p99_ms: float | None = None
    missed: list[str] = []
    # Why it ended early.
    stopped: str | None = None
