"""A child JVM with one DL4J release on its class path, driven through bridge/."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from .recipe import Recipe, static

RELEASES = ("1.0.0-M2.1", "1.0.0-M2", "1.0.0-beta7", "1.0.0-beta6", "0.9.1")
LATEST, OLDEST = RELEASES[0], RELEASES[-1]

_PROJECT = Path(__file__).parent / "bridge"
_REPLY_MARK = b"@reply "
_LAYER_FOLDERS = ("convolutional", "misc", "objdetect", "recurrent", "util", "variational")
_PACKAGES = (
    "org.deeplearning4j.nn.conf.layers",
    *(f"org.deeplearning4j.nn.conf.layers.{folder}" for folder in _LAYER_FOLDERS),
    "org.deeplearning4j.nn.conf",
    "org.deeplearning4j.nn.conf.graph",
    "org.deeplearning4j.nn.conf.graph.rnn",
    "org.deeplearning4j.nn.conf.inputs",
    "org.deeplearning4j.nn.conf.ocnn",
    "org.deeplearning4j.nn.conf.preprocessor",
    "org.deeplearning4j.nn.graph",
    "org.deeplearning4j.nn.layers.objdetect",
    "org.deeplearning4j.nn.modelimport.keras",
    "org.deeplearning4j.nn.modelimport.keras.preprocessors",
    "org.deeplearning4j.nn.multilayer",
    "org.deeplearning4j.nn.transferlearning",
    "org.deeplearning4j.nn.workspace",
    "org.deeplearning4j.preprocessors",
    "org.deeplearning4j.util",
    "org.deeplearning4j.zoo.model",
    "org.nd4j.linalg.activations.impl",
    "org.nd4j.linalg.dataset",
    "org.nd4j.linalg.dataset.api.preprocessor",
    "org.nd4j.linalg.factory",
    "org.nd4j.linalg.lossfunctions.impl",
    "org.nd4j.nativeblas",
    "org.datavec.api",
)


class Rejected(Exception):
    """DL4J threw, crashed, hung or contradicted itself."""


class Missing(Exception):
    """This release lacks a class, a method or an enum constant."""


def missing_tools() -> list[str]:
    return [tool for tool in ("mvn", "java") if shutil.which(tool) is None]


def _native_platform() -> str:
    system = {"Darwin": "macosx"}.get(platform.system(), platform.system().lower())
    machine = platform.machine().lower()
    return f"{system}-{ {'amd64': 'x86_64', 'aarch64': 'arm64'}.get(machine, machine) }"


@functools.cache
def _class_path(release: str) -> str:
    target = _PROJECT / "target" / release
    listing = target / "classpath.txt"
    sources = [_PROJECT / "pom.xml", *_PROJECT.glob("src/**/*.java")]
    if not listing.exists() or listing.stat().st_mtime < max(s.stat().st_mtime for s in sources):
        properties = {
            "dl4j.version": release,
            "javacpp.platform": _native_platform(),
            "build.folder": target,
            "mdep.outputFile": listing,
        }
        command = [
            shutil.which("mvn") or "mvn",
            "-B",
            "-q",
            "compile",
            "dependency:build-classpath",
        ]
        command += [f"-D{name}={value}" for name, value in properties.items()]
        subprocess.run(command, cwd=_PROJECT, check=True)
        listing.touch()
    return os.pathsep.join([str(target / "classes"), listing.read_text().strip()])


class JavaObject:
    """A reference into the JVM, whose attributes are its methods."""

    def __init__(self, jvm: Jvm, reference: int) -> None:
        self.jvm = jvm
        self.reference = reference

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self.jvm.call, self, method)


class Jvm:
    """Starts on first use, and again after a crash, so that a crash costs one case only."""

    def __init__(self, release: str, *, heap: str = "1g", scope_timeout: float = 120) -> None:
        self.release = release
        self._heap = heap
        self._scope_timeout = scope_timeout
        self._class_path = _class_path(release)
        self._process: subprocess.Popen[bytes] | None = None
        # Also the working directory, where the JVM and DL4J leave their crash reports.
        self._scratch = tempfile.TemporaryDirectory(prefix="oracle-")
        self._float_file = Path(self._scratch.name) / "floats"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._scratch.cleanup()

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def make(self, recipe: Recipe) -> Any:
        result: Any = recipe.java_class
        for method, arguments in recipe.calls:
            returned = self.call(result, method, *arguments)
            result = result if returned is None else returned  # Setters chain too.
        return result

    def call(self, target: JavaObject | str, method: str, *arguments: Any) -> Any:
        """Call a method of an object, or a static one of the class with that name."""
        encoded = [self._encode(argument) for argument in arguments]
        return self._ask({"target": self._encode(target), "method": method, "arguments": encoded})

    def to_java(self, array: np.ndarray) -> JavaObject:
        # Making the array is one call, since all floats pass through the same file.
        array.astype("<f4", copy=False).tofile(self._float_file)
        arguments = [{"floats": True}, list(array.shape) or [1]]
        return self._ask({"target": "Nd4j", "method": "create", "arguments": arguments})

    def to_numpy(self, array: JavaObject) -> np.ndarray:
        return array.dup("c").data().asFloat().reshape(array.shape())

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Bound some work in time, then free its objects and any workspace that it left open."""
        watchdog = threading.Timer(self._scope_timeout, self._kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            yield
        finally:
            with contextlib.suppress(Rejected):
                if self._process is not None:
                    self.make(static("Nd4j", "getMemoryManager")).setCurrentWorkspace(None)
                    workspaces = self.make(static("Nd4j", "getWorkspaceManager"))
                    workspaces.destroyAllWorkspacesForCurrentThread()
                    self.forget()
            watchdog.cancel()

    def forget(self) -> None:
        """Free every object that a `JavaObject` refers to."""
        self._ask({"forget": True})

    def _kill(self) -> None:
        if process := self._process:
            process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [
            "java",
            f"-Xmx{self._heap}",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-CreateCoredumpOnCrash",
            "-XX:-OmitStackTraceInFastThrow",
            "-XX:+IgnoreUnrecognizedVMOptions",
            "--add-opens=java.base/java.nio=ALL-UNNAMED",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            "-Dorg.bytedeco.javacpp.maxbytes=0",
            "-Dorg.bytedeco.javacpp.maxphysicalbytes=0",
            *("-cp", self._class_path),
            *("Bridge", str(self._float_file), *_PACKAGES),
        ]
        return subprocess.Popen(
            command,
            cwd=self._scratch.name,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def _prepare(self) -> None:
        if self.release in ("1.0.0-beta6", "1.0.0-beta7"):
            # Their MKL-DNN crashes on processors that it does not know, and where it runs it
            # ignores pooling's dilation and divisor, which DL4J's own code honours.
            self.call("Nd4j", "getExecutioner")
            native = self.call("Nd4jCpu$Environment", "getInstance")
            native.setUseMKLDNN(False)

    def _ask(self, request: dict[str, Any]) -> Any:
        if self._process is None:
            self._process = self._start()
            self._prepare()
        reply = self._exchange(json.dumps(request).encode() + b"\n")
        if "thrown" in reply:
            raise Rejected(reply["thrown"])
        if "missing" in reply:
            raise Missing(reply["missing"])
        if "fault" in reply:
            raise RuntimeError(f"the bridge failed on {request}: {reply['fault']}")
        return self._decode(reply["value"])

    def _exchange(self, request: bytes) -> dict[str, Any]:
        process = self._process
        assert process and process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), request)
        for line in process.stdout:
            if line.startswith(_REPLY_MARK):
                return json.loads(line.removeprefix(_REPLY_MARK))
        self.stop()
        raise Rejected(f"the JVM crashed or hung (exit status {process.returncode})")

    def _encode(self, value: Any) -> Any:
        if isinstance(value, Recipe):
            return self._encode(self.make(value))
        if isinstance(value, np.ndarray):
            return self._encode(self.to_java(value))
        if isinstance(value, JavaObject):
            return {"reference": value.reference}
        if isinstance(value, list | tuple):
            return [self._encode(item) for item in value]
        return str(value) if isinstance(value, Path) else value

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "floats" in value:
            return np.fromfile(self._float_file, "<f4")
        if "map" in value:
            return {key: self._decode(item) for key, item in value["map"].items()}
        return JavaObject(self, value["reference"])
