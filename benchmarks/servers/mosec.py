"""mosec, whose front end is Rust."""

from pathlib import Path

import msgspec

from benchmarks.servers.peer import Peer
from benchmarks.setups import HOST, Post
from benchmarks.workloads import Array, Workload


class Mosec(Peer):
    name, version, extras = "mosec", "0.9.8", ("msgpack",)
    manner, ready_path = "msgpack", "/"
    large_requests_at_once = 32

    def command(self, workload: Workload, folder: Path, port: int) -> list[str]:
        flags = [f"--address={HOST}", f"--port={port}", "--log-level=error", "--timeout=30000"]
        return ["python", "-m", "on_mosec", *flags]

    def request(self, workload: Workload) -> Post:
        body = msgspec.msgpack.encode({"data": workload.sample.tobytes()})
        return Post("/inference", "application/msgpack", body)

    def decode(self, body: bytes) -> Array:
        return super().decode(msgspec.msgpack.decode(body)["data"])
