"""One module for each server. To add a peer, subclass `Setup` and list its settings here."""

from collections.abc import Sequence

from benchmarks.servers import mlserver, mosec
from benchmarks.setups import Setup

PEERS: dict[str, Sequence[Setup]] = {"mosec": mosec.SETUPS, "mlserver": mlserver.SETUPS}
