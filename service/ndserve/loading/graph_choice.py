"""Chooses a folder's graph by the `file` key, and says what to do where there is none."""

import json
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath

from ndserve.core.errors import ModelError, listed, quoted
from ndserve.core.settings import read_toml
from ndserve.formats.libraries.sentence_transformers import EMBEDDER_TASK, OPTIMUM_EXPORT
from ndserve.formats.model_files import CONFIG, MODULES, Stamp, read_stamp
from ndserve.loading.hub_names import find_hub_name

ONNX_FOLDER, GRAPH = "onnx", "model.onnx"
DEFAULT_GRAPHS = (GRAPH, f"{ONNX_FOLDER}/{GRAPH}")

# Optimum silently leaves out preprocessor_config.json without Pillow, which timm brings, and an
# embedder's pooling without sentence-transformers.
_WITH_OPTIMUM = (
    "Export it in another environment, since Optimum would replace packages that ndserve needs:\n"
    'pip install "optimum-onnx[onnxruntime]" timm sentence-transformers\n'
)
# Optimum would take a cross-encoder for a sentence-transformers model that gives vectors.
_CLASSIFIER_TASK = "text-classification --library-name transformers"
# Optimum takes timm's models only from the hub.
_TIMM_EXPORT = (
    "import sys, timm.utils.onnx; folder = sys.argv[1]; "
    "model = timm.create_model('local-dir:' + folder, pretrained=True, exportable=True); "
    "timm.utils.onnx.onnx_export(model, folder + '/model.onnx', batch_size=2)"
)
# Optimum asks the hub for a model's task, so it has to be told that of a local folder.
_TASKS = {
    "ForImageClassification": "image-classification",
    "ForObjectDetection": "object-detection",
    "ForSequenceClassification": _CLASSIFIER_TASK,
    "ForTokenClassification": "token-classification",
    "ForMaskedLM": "fill-mask",
    "Model": "feature-extraction",
}


def read_file_key(settings: Sequence[Path]) -> object:
    """The `file` of the innermost model.toml that has one."""
    values = (_read_file_key(path, read_stamp(path)) for path in reversed(settings))
    return next((value for value in values if value is not None), None)


@lru_cache(4096)
def _read_file_key(path: Path, stamp: Stamp) -> object:
    try:
        return read_toml(path).get("file")
    except (ModelError, OSError):
        # The load reads this file again, and reports the damage.
        return None


def check_file_key(file: object) -> str:
    """Give it in its plainest spelling. Links are allowed, as they are for model.onnx."""
    if isinstance(file, str) and file.isprintable():
        # A Windows path is split at either slash, and knows drives too.
        path = PureWindowsPath(file)
        if path.parts and not path.anchor and ".." not in path.parts:
            return path.as_posix()
    raise ModelError(
        f"model.toml: file is {quoted(file)}; expected a path inside the model's folder, "
        'such as "onnx/model_quantized.onnx"'
    )


def suggest_file(graphs: Sequence[str]) -> str:
    value = "<one of these, in quotes>" if graphs[1:] else json.dumps(graphs[0], ensure_ascii=False)
    return (
        f"It has {listed(graphs)}. Choose with --set file=PATH, or in model.toml:\nfile = {value}"
    )


def suggest_hub_export(name: str, config: Mapping[str, object], has_modules: bool) -> str:
    folder, task = PurePosixPath(name).name, _find_task(config, has_modules)
    if task == EMBEDDER_TASK:
        # An export alone lacks the file that says where the library cuts a text.
        steps = f"hf download {name} --local-dir {folder}\n{_format_export(Path(folder), task)}"
    elif task == _CLASSIFIER_TASK:
        # The hub gives a cross-encoder the task "text-ranking", which Optimum does not know.
        steps = f"{OPTIMUM_EXPORT} {name} --task {task} {folder}"
    else:
        steps = f"{OPTIMUM_EXPORT} {name} {folder}"
    return f"{_WITH_OPTIMUM}{steps}\nThen use the folder {quoted(folder)}"


def suggest_export(folder: Path) -> str:
    """For a folder that has another library's weights."""
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        config = None
    has_modules = (folder / MODULES).is_file()
    if name := find_hub_name(folder):
        return suggest_hub_export(name, config or {}, has_modules)
    if config is None:
        return f"Export it as {GRAPH} with the library that saved it"
    if "pretrained_cfg" in config:
        source = shlex.quote(str(folder))
        return f'Export it:\npip install timm onnx\npython -c "{_TIMM_EXPORT}" {source}'
    return _WITH_OPTIMUM + _format_export(folder, _find_task(config, has_modules))


def _format_export(folder: Path, task: str) -> str:
    source, target = shlex.quote(str(folder)), shlex.quote(str(folder / ONNX_FOLDER))
    return f"{OPTIMUM_EXPORT} {source} --task {task} {target}"


def _find_task(config: Mapping[str, object], has_modules: bool) -> str:
    classes = str(config.get("architectures")).rstrip("']")
    task = next((_TASKS[end] for end in _TASKS if classes.endswith(end)), "<its task>")
    # An embedder's config.json may still name the head that its network was pretrained with.
    return EMBEDDER_TASK if has_modules and task != _CLASSIFIER_TASK else task
