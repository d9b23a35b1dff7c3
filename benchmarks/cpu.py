"""What kind of processor this is."""

import platform
import re
from pathlib import Path

# Speed depends on these more than on the name, which a virtual machine may not give in full.
_FEATURES = {
    "AVX2": {"avx2"},
    "AVX-512": {"avx512f"},
    "VNNI": {"avx512_vnni", "avx_vnni"},
    "bfloat16": {"avx512_bf16", "amx_bf16"},
}


def has(feature: str) -> bool:
    return not _FEATURES[feature].isdisjoint(_read("flags").split())


def describe() -> str:
    features = ", ".join(filter(has, _FEATURES))
    return f"{_read('model name') or platform.machine()} ({features})"


def _read(key: str) -> str:
    found = re.search(rf"^{key}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""
