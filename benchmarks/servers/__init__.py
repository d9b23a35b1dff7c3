"""The servers, with the settings that are searched for each peer's best."""

from benchmarks.servers.bentoml import BentoML
from benchmarks.servers.fastapi import FastAPI
from benchmarks.servers.litserve import LitServe
from benchmarks.servers.mlserver import MLServer
from benchmarks.servers.mosec import Mosec
from benchmarks.servers.triton import Triton, find_installation
from benchmarks.setups import Setup
from benchmarks.workloads import Workload

_SETTINGS: dict[str, list[Setup]] = {
    "mosec": [Mosec(), Mosec(8, 1), Mosec(16, 1), Mosec(32, 1), Mosec(32, 5)],
    "triton": [Triton(), Triton(http_threads=8), Triton(8, 1), Triton(32, 1), Triton(32, 5)],
    "mlserver": [MLServer(), MLServer(16, 5), MLServer(32, 1)],
    "bentoml": [BentoML(), BentoML(32)],
    "litserve": [LitServe(), LitServe(fast_queue=True), LitServe(32, 5)],
    "fastapi": [FastAPI()],
}
PEERS = list(_SETTINGS)
# These come closest to ndserve, so they are timed with the most care.
CLOSEST = "mosec", "triton"


def settings(peer: str, workload: Workload) -> list[Setup]:
    if peer == "triton" and not find_installation():
        return []
    # A batch of large inputs costs a copy, and its run is no quicker a row.
    most = min(8, workload.connections) if workload.is_large else workload.connections
    return [setup for setup in _SETTINGS[peer] if setup.batch <= most]
