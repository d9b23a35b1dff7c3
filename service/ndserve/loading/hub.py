"""Downloads a model from the Hugging Face Hub into the hub's cache."""

import fnmatch
import glob
import logging
import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from ndserve.core.atomic import NO_ROOM
from ndserve.core.errors import ModelError, quoted
from ndserve.formats.model_files import (
    LABELS,
    LIBRARY_FILES,
    MODULE_FILES,
    MODULES,
    SETTINGS,
    TRITON_CONFIG,
)
from ndserve.loading.graph_choice import (
    DEFAULT_GRAPHS,
    check_file_key,
    read_file_key,
    suggest_file,
    suggest_hub_export,
)
from ndserve.loading.hub_names import is_remote, parse_remote
from ndserve.loading.model_search import list_external_data

_SIDE_FILES = (SETTINGS, LABELS, "normalizer.bin", *LIBRARY_FILES)
_LOG_IN = "set HF_TOKEN or run `hf auth login`"

log = logging.getLogger("ndserve")


def download_if_remote(path: Path, file: object = None) -> Path:
    """Give the snapshot's folder for hf://OWNER/NAME, and any other path as it is."""
    if not is_remote(path):
        return path
    name, revision = parse_remote(path)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, errors

    # An app that embeds ndserve may have imported the client before the variable was set.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        with warnings.catch_warnings():
            # The failure that follows this warning is reported below.
            warnings.filterwarnings("ignore", "Not enough free disk space")
            return _download(name, revision, file)
    except ModelError:
        raise
    except errors.RevisionNotFoundError:
        raise ModelError(f"hf://{name} has no revision {quoted(revision)}") from None
    except Exception as error:
        # The client lets through the errors of whichever libraries it transfers files with.
        problem = _describe_failure(name, error)
        if (folder := _find_cached(name, revision, file)) is None:
            raise ModelError(f"{problem}. The cache has no complete copy") from None
        if not isinstance(error, errors.OfflineModeIsEnabled):
            log.warning("%s. The cached copy is used", problem)
        return folder


def _download(name: str, revision: str, file: object) -> Path:
    from huggingface_hub import HfApi, constants, hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    info = HfApi().model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    names = {item.rfilename for item in info.siblings or ()}
    fetched: list[str] = []

    def fetch(item: str) -> Path:
        fetched.append(glob.escape(item))
        return Path(hf_hub_download(name, item, revision=info.sha))

    if file is None and SETTINGS in names:
        file = read_file_key([fetch(SETTINGS)])
    graph = _choose_graph(name, names, file, info.config or {})
    texts = {item for item in names if TRITON_CONFIG in names and item.endswith(".txt")}
    patterns = MODULE_FILES if MODULES in names else ()
    inner = [item for pattern in patterns for item in fnmatch.filter(names, pattern)]
    wanted = {*_list_side_files(graph), *inner, *(x for x in texts if "/" not in x)}
    for item in sorted(names & wanted):
        fetch(item)
    for location in list_external_data(fetch(graph)):
        if (item := str(PurePosixPath(graph).parent / location)) in names:
            fetch(item)

    class Quiet(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    # This points the cache's revision at the commit. It comes last, so that a download which is
    # cut short leaves the older copy in use.
    return Path(
        snapshot_download(name, revision=revision, allow_patterns=fetched, tqdm_class=Quiet)
    )


def _find_cached(name: str, revision: str, file: object) -> Path | None:
    from huggingface_hub import snapshot_download

    def find(names: Collection[str], *patterns: str) -> Path:
        """The client raises an error if it knows of one of these and has not cached it."""
        wanted = [*map(glob.escape, names), *patterns]
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=wanted, local_files_only=True)
        )

    try:
        folder = find(_SIDE_FILES)
        file = read_file_key([folder / SETTINGS]) if file is None else file
        for graph in DEFAULT_GRAPHS if file is None else [check_file_key(file)]:
            if (path := folder / graph).is_file():
                # A download of a commit may have stopped between the graph and its weights.
                if not all((path.parent / x).is_file() for x in list_external_data(path)):
                    return None
                inner = MODULE_FILES if (folder / MODULES).is_file() else ()
                return find(_list_side_files(graph), *inner)
    except OSError:
        pass
    return None


def _choose_graph(
    name: str, names: Collection[str], file: object, config: Mapping[str, object]
) -> str:
    graphs = sorted(item for item in names if item.endswith(".onnx"))
    if not graphs:
        advice = suggest_hub_export(name, config, MODULES in names)
        raise ModelError(f"hf://{name} has no ONNX file. {advice}")
    wanted = DEFAULT_GRAPHS if file is None else [check_file_key(file)]
    if graph := next((item for item in wanted if item in graphs), None):
        return graph
    missing = " or ".join(map(quoted, wanted))
    raise ModelError(f"hf://{name} has no ONNX file {missing}. {suggest_file(graphs)}")


def _list_side_files(graph: str) -> list[str]:
    """They may lie at the top, or beside the graph."""
    return [*_SIDE_FILES, *(str(PurePosixPath(graph).with_name(item)) for item in _SIDE_FILES)]


def _describe_failure(name: str, error: Exception) -> str:
    from huggingface_hub import constants, errors

    # The text is searched, since the Xet library's errors have no number.
    if cause := next((x for x in map(os.strerror, NO_ROOM) if x in str(error)), None):
        return (
            f"cannot download hf://{name} into {constants.HF_HUB_CACHE}: {cause}; "
            "make room, or set HF_HUB_CACHE to another folder"
        )
    if isinstance(error, errors.GatedRepoError):
        return (
            f"hf://{name} is gated; ask for access at https://huggingface.co/{name}, and {_LOG_IN}"
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"hf://{name} does not exist; if it is private, {_LOG_IN}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"cannot download hf://{name}, since HF_HUB_OFFLINE is set"
    if isinstance(error, errors.HfHubHTTPError):
        return f"cannot download hf://{name}: the hub answered {error.response.status_code}"
    reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return f"cannot download hf://{name}: {reason}"
