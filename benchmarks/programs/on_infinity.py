"""Infinity's own command, on one thread.

It has no flag for onnxruntime's threads, which would start on each of the machine's cores.
"""

from typing import Any

# torch comes first, as it needs conda-forge's C++ library and onnxruntime would load the system's.
import torch  # noqa: F401

# isort: split
import onnxruntime as ort


class OneThreadSession(ort.InferenceSession):
    def __init__(self, file: Any, sess_options: Any = None, *rest: Any, **options: Any) -> None:
        sess_options = sess_options or ort.SessionOptions()
        sess_options.intra_op_num_threads = 1
        super().__init__(file, sess_options, *rest, **options)


if __name__ == "__main__":
    ort.InferenceSession = OneThreadSession
    from infinity_emb.cli import cli

    cli()
