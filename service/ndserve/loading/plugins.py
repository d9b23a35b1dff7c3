"""Imports the modules that an operator names with `--plugin`."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from ndserve.core.errors import ModelError


def import_plugins(modules: Iterable[str]) -> None:
    """Import modules, given by name or as .py files, whose classes then register themselves."""
    for module in modules:
        is_file = module.endswith(".py")
        folder = Path(module).resolve().parent if is_file else Path.cwd()
        sys.path.insert(0, str(folder))
        try:
            if is_file:
                _import_file(Path(module).resolve())
            else:
                importlib.import_module(module)
        except Exception as error:
            raise ModelError(f"--plugin {module}: {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(str(folder))


def _import_file(path: Path) -> None:
    """Under its own name, which exports store, unless another module has that already."""
    name = path.stem.replace(".", "_")
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
