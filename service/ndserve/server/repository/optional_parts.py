"""Tells whether new files lack something that the files which serve have, as a half copy would."""

from collections.abc import Collection

from ndserve.core.errors import ModelError
from ndserve.core.settings import read_toml
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.model_files import LABELS, LIBRARY_FILES, SETTINGS, ModelFiles

OptionalParts = tuple[str, ...]

_NORMALIZER, _OWN_NORMALIZER = "the normalizer", "the version's own normalizer"
_SCALED_INPUTS, _SCALED_OUTPUTS = "the scaling of the inputs", "the scaling of the outputs"
_PROCESS = "the DataVec process"
# What the owner has switched off by `normalize` is not missing.
_WAIVED: dict[object, OptionalParts] = {
    False: (_NORMALIZER, _OWN_NORMALIZER, _SCALED_INPUTS, _SCALED_OUTPUTS),
    "inputs": (_SCALED_OUTPUTS,),
}


def find_parts(files: ModelFiles, blueprint: Blueprint) -> OptionalParts:
    """The optional parts that a version has, each as a message would name it."""
    tables = sum(bool(read_toml(path)) for path in files.settings)
    has = {
        _NORMALIZER: blueprint.normalizer,
        _OWN_NORMALIZER: blueprint.normalizer and files.normalizers and files.spare_normalizers,
        _SCALED_INPUTS: blueprint.scalings.inputs,
        _SCALED_OUTPUTS: blueprint.scalings.outputs,
        "the list of labels": blueprint.card.labels,
        _PROCESS: blueprint.card.process,
        f"the version's own {LABELS}": files.overrides_labels,
        SETTINGS: tables,
        f"the version's own or the folder's {SETTINGS}": tables > 1,
        **{path.name: True for path in files.library_files if path.name in LIBRARY_FILES},
    }
    return tuple(name for name, is_there in has.items() if is_there)


def require_parts(served: Collection[str], parts: OptionalParts, blueprint: Blueprint) -> None:
    waived = _WAIVED.get(blueprint.settings.normalize, ())
    waived += (_PROCESS,) if blueprint.settings.table.transform is False else ()
    if missing := [name for name in served if name not in (*parts, *waived)]:
        raise ModelError(
            f"it is held back, since {missing[0]} is gone or empty, and the files that serve "
            "have it. If that is meant, call the model's `load` route or restart the server"
        )
