"""The flags of `ndserve explain`."""

import argparse
from pathlib import Path


def add_explain_flags(explain: argparse.ArgumentParser) -> None:
    flag = explain.add_argument
    flag("inputs", nargs="+", metavar="INPUT", help="a picture, or arrays as FILE or NAME=FILE")
    flag("-o", "--output", type=Path, required=True, metavar="FILE", help="a .png or a .npz")
    flag("--method", default="integrated_gradients", help="that, saliency or grad_cam")
    flag("--target", help="a label, an index or box:K (the best)")
    flag("--of", metavar="OUTPUT", help="the output or layer that the target is in (the first)")
    flag("--layer", help="for grad_cam (the last convolution)")
    flag("--baseline", metavar="NUMBER|FILE", help="an empty input (0; for a box, its ground)")
    flag("--steps", type=int, metavar="N", help="the most that integrated_gradients takes (512)")
    flag("--threshold", type=float, default=0.5, help="which boxes count, as for detect (0.5)")
    flag("--iou", type=float, default=0.4, help="as for detect (0.4)")
    flag("--device", help="auto, cpu, cuda or cuda:N (auto)")
