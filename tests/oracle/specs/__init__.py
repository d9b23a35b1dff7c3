"""Seeded descriptions of networks. Nothing here needs Java."""

from .drawing import FAMILIES, candidates
from .spec import Normalizer, Spec

__all__ = ["FAMILIES", "Normalizer", "Spec", "candidates"]
