"""The arguments of `ndserve export`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import get_args

from ndserve.card import Precision
from ndserve.cli.run_flags import add_reading_flags


def add_export_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    add("--precision", choices=get_args(Precision), default="float32", help="(float32)")
    add(
        "--calibrate",
        dest="inputs",
        nargs="+",
        action="extend",
        metavar="DATA",
        help="for int8, inputs like real ones, in any form that `run` takes",
    )
    add_reading_flags(parser)
