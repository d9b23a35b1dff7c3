"""One FastAPI route, as people write it for themselves."""

from pathlib import Path

from benchmarks.servers.peer import QUICK_UVICORN, Peer
from benchmarks.setups import HOST
from benchmarks.workloads import Workload


class FastAPI(Peer):
    name, version, extras = "FastAPI", "0.168.4", ("uvicorn==0.58.0", *QUICK_UVICORN)
    manner, ready_path = "raw bytes, run on the event loop", "/ready"

    def command(self, workload: Workload, folder: Path, port: int) -> list[str]:
        return ["uvicorn", "on_fastapi:app", f"--host={HOST}", f"--port={port}", "--no-access-log"]
