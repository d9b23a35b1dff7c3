"""Engines as the server makes them, with limits."""

import ctypes
import gc
from pathlib import Path

from ndserve import Network
from ndserve.core.limits import Limits
from ndserve.formats.network import make_blueprint
from ndserve.loading.models import open_model, start
from ndserve.tasks.backward import Backpropagate
from ndserve.tasks.sent import read_inputs

MIB = 1 << 20


def engine_of(model, settings=None, *, version="1", revision=None, **limits):
    if isinstance(model, Network):
        blueprint = make_blueprint(model, settings or {})
    else:
        _, _, blueprint = open_model(model, settings or {})
    return start(blueprint, "m", version, "cpu", Limits(**limits), revision)


def predict(engine, *arguments, **options):
    return engine.run([engine.make_request(*arguments, **options)])[0]


def resident():
    """This process's bytes in memory, after what the server does on an unload."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024


def backward_request(engine, inputs, *options, **named):
    return Backpropagate(engine, *options, **named).prepare(read_inputs(engine, inputs))
