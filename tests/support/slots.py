from ndserve.formats.model_files import ModelFiles
from ndserve.server.repository.slot import VersionSlot
from ndserve.server.scheduling.admission import Admission
from ndserve.server.scheduling.metrics import Metrics
from ndserve.server.scheduling.queue import ModelQueue


def make_slot(engine):
    """An engine as a server would hold it."""
    slot = VersionSlot(engine.name, (ModelFiles(), ()), Admission(engine.limits))
    slot.fill(ModelQueue(engine, Metrics(), slot.admission, slot.statistics))
    return slot
