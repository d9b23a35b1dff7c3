"""What runs in the libraries' own environment, which has torch and no ndserve.

Each picture library has a module with `save(name, folder)`, and a class `Oracle(folder)` whose
`prepare(photo)` gives the graph's input and whose `answer(photo, threshold)` gives the library's
classes or boxes. A threshold of None leaves the library its own default. `text.py` and
`tables.py` do the same for the libraries of texts and of tables.
"""

import os
import tempfile

_SETTINGS = tempfile.TemporaryDirectory()

# The libraries read these as they are imported. They must not report, install or fetch anything.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    YOLO_OFFLINE="1",
    YOLO_AUTOINSTALL="false",
    YOLOv5_AUTOINSTALL="false",
    YOLO_CONFIG_DIR=_SETTINGS.name,
    YOLOV5_CONFIG_DIR=_SETTINGS.name,
    YOLO_VERBOSE="false",
    OMP_NUM_THREADS="1",
)
