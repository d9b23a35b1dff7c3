"""Sizes as products of symbols, of which the batch size is one.

Every other symbol stands for a size that is the same in any batch. Two sizes compare equal only
if they are equal in every run.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

_MOST_SYMBOLS = 16
_symbols = itertools.count(1)


class Unproven(Exception):
    """The rows may mix."""


@dataclass(frozen=True, slots=True)
class Product:
    """A positive number times some symbols, which are sorted. Symbol 0 is the batch size."""

    factor: int
    symbols: tuple[int, ...]


Size: TypeAlias = int | Product
Sizes: TypeAlias = tuple[Size, ...]
BATCH = Product(1, (0,))


def require(condition: object) -> None:
    if not condition:
        raise Unproven


def make_symbol() -> Size:
    return Product(1, (next(_symbols),))


def has_batch(size: Size | None) -> bool:
    return isinstance(size, Product) and size.symbols[0] == 0


def multiply(sizes: Iterable[Size]) -> Size:
    factor, symbols = 1, list[int]()
    for size in sizes:
        factor *= size if isinstance(size, int) else size.factor
        symbols += () if isinstance(size, int) else size.symbols
    require(abs(factor) < 2**63 and len(symbols) <= _MOST_SYMBOLS and symbols.count(0) <= 1)
    require(factor >= 0 or not symbols)
    return Product(factor, tuple(sorted(symbols))) if factor and symbols else factor


def divide(whole: Size, part: Size) -> Size | None:
    """Give None unless the quotient is whole in every run."""
    top, bottom = (x if isinstance(x, Product) else Product(x, ()) for x in (whole, part))
    symbols = list(top.symbols)
    for symbol in bottom.symbols:
        if symbol not in symbols:
            return None
        symbols.remove(symbol)
    if bottom.factor <= 0 or top.factor % bottom.factor:
        return None
    factor = top.factor // bottom.factor
    return Product(factor, tuple(symbols)) if symbols else factor


def match(sizes: Sequence[Size]) -> Size:
    """The size of axes that an operator needs to be equal, which rows may not be by chance."""
    require(len(set(sizes)) == 1 or not any(map(has_batch, sizes)))
    return next((size for size in sizes if isinstance(size, int)), sizes[0])


def broadcast(*shapes: Sizes) -> Sizes:
    """Rows may only meet the same rows, or an axis of size 1."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        longer = [size for size in dict.fromkeys(sizes) if size != 1] or [1]
        size = longer[0] if len(longer) == 1 else match(longer)
        # Of two symbols, either may turn out to be 1.
        result.append(size if len(longer) == 1 or isinstance(size, int) else make_symbol())
    return tuple(reversed(result))
