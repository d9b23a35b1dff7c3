"""One module for each server. To add a peer, subclass `Setup` and list its settings here."""

from collections.abc import Sequence

from benchmarks.servers import mlserver
from benchmarks.setups import Setup

PEERS: dict[str, Sequence[Setup]] = {"mlserver": mlserver.SETUPS}
