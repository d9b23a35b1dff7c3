"""Builds CUDA libraries that do nothing, over which onnxruntime's real partitioner can work.

They show where each node is placed. They compute nothing, so they say nothing of numbers or speed.
"""

import mmap
import re
import shutil
import subprocess
from pathlib import Path

import onnxruntime
import pytest

PROVIDER = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
SKIPS = [
    pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler"),
    pytest.mark.skipif(not PROVIDER.exists(), reason="onnxruntime-gpu is not installed"),
]

_SONAMES = (
    "libcuda.so.1",
    "libcudart.so.13",
    "libcublas.so.13",
    "libcublasLt.so.13",
    "libcurand.so.10",
    "libcudnn.so.9",
)
_CALL = re.compile(rb"cu(?:da|dnn|blas|rand)?[A-Z]\w+(?=\0)")


def build(folder):
    """Fill `folder`, which then goes on LD_LIBRARY_PATH."""
    with PROVIDER.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        names = {name.decode() for name in _CALL.findall(data)}
    # Weak, so that the definitions in idle_cuda.c win.
    idle = (
        f"__attribute__((weak)) long {prefix}{name}() {{ return 0; }}\n"
        for name in sorted(names)
        for prefix in ("", "__")
    )
    (folder / "rest.c").write_text("".join(idle))
    _cc(folder, "-fPIC", "-c", "rest.c", Path(__file__).with_suffix(".c"))
    for soname in _SONAMES:
        link = f"-Wl,-soname,{soname},--default-symver"
        _cc(folder, "-shared", link, "-o", soname, "idle_cuda.o", "rest.o")
    (folder / "libcudnn.so").symlink_to("libcudnn.so.9")


def _cc(folder, *arguments):
    subprocess.run(["cc", *arguments], cwd=folder, check=True)
