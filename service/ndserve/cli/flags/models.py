"""The arguments of `ndserve run`, `export` and `explain`."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import get_args

from ndserve.core.card import DEFAULT_IOU, DEFAULT_THRESHOLD, Precision

TABLE_FLAGS = ("header", "columns", "keep", "skip", "skip_lines", "shape")
READING_FLAGS = (*TABLE_FLAGS, "delimiter", "decimal", "encoding", "batch_size")


def add_run_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a CSV; pictures or folders of them; or .npy, .npz or Nd4j.write files, "
        "in input order or as NAME=FILE",
    )
    add("-o", "--output", type=Path, metavar="FILE", help="a .csv, .tsv, .jsonl or .npz to write")
    add("--expect", nargs="+", action="extend", metavar="FILE", help="in order, or NAME=FILE")
    add("--atol", type=float, metavar="X", help="(1e-4 of the largest expected value)")
    add("--layer", action="append", metavar="NAME", help="give this layer in place of the outputs")
    add("--state", type=Path, metavar="FILE.npz", help="recurrent state: read if there, then saved")
    add("--device", help="auto, cpu, cuda or cuda:N (auto)")
    add("--top", type=_count, metavar="K", help="name the K best classes (1 if there are labels)")
    add("--threshold", type=float, metavar="X", help="a box's least confidence (0.5)")
    add("--iou", type=float, metavar="X", help="the overlap that drops a box (0.4)")
    add_reading_flags(parser)


def add_reading_flags(parser: ArgumentParser) -> None:
    """How the input files are read, which `export` needs too."""
    add = parser.add_argument
    add("--batch-size", type=_positive, metavar="N", help="rows in a run, even if they interact")

    add = parser.add_argument_group(
        "CSV", "COLUMNS are names, numbers from 1 or ranges such as 2-5, with commas between."
    ).add_argument
    add("--keep", action="append", metavar="COLUMNS", help="copy to the output, not the model")
    add("--skip", action="append", metavar="COLUMNS", help="leave out")
    add("--columns", action="append", metavar="COLUMNS", help="give the model these, in this order")
    add("--header", action=BooleanOptionalAction, help="whether the first row has names")
    add("--skip-lines", type=_count, metavar="N", help="lines above the table")
    add("--shape", type=_shape, metavar="SIZES", help="of one row, such as 3,96,96")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="or tab or space; of the output too")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','; of the output too")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252; of the output too")


def _count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or not least <= int(text) < 1 << 31:
        raise ArgumentTypeError(f"got {text!r}; expected a whole number from {least}")
    return int(text)


def _positive(text: str) -> int:
    return _count(text, 1)


def _shape(text: str) -> tuple[int, ...]:
    return tuple(_positive(size.strip()) for size in text.split(","))


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or text in '"\r\n':
        raise ArgumentTypeError(f"got {text!r}; expected one character, tab or space")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"got {name!r}; expected one such as cp1252 or utf-16") from None
    return name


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


def add_explain_flags(explain: ArgumentParser) -> None:
    flag = explain.add_argument
    flag("inputs", nargs="+", metavar="INPUT", help="a picture, or arrays as FILE or NAME=FILE")
    flag("-o", "--output", type=Path, required=True, metavar="FILE", help="a .png or a .npz")
    flag("--method", default="integrated_gradients", help="that, saliency or grad_cam")
    flag("--target", help="a label, an index or box:K (the best)")
    flag("--of", metavar="OUTPUT", help="the output or layer that the target is in (the first)")
    flag("--layer", help="for grad_cam (the last convolution)")
    flag("--baseline", metavar="NUMBER|FILE", help="an empty input (0; for a box, its ground)")
    flag("--steps", type=int, metavar="N", help="the most that integrated_gradients takes (512)")
    flag(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="which boxes count, as for detect (0.5)",
    )
    flag("--iou", type=float, default=DEFAULT_IOU, help="as for detect (0.4)")
    flag("--device", help="auto, cpu, cuda or cuda:N (auto)")
