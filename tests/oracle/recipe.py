"""Java expressions as plain data, so that a network can be described with no JVM running."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """A chain of calls that starts at a class: `Class.first(...).second(...)`.

    Arguments are recipes, NumPy arrays or JSON values. A string stands for an enum constant too,
    and a list for an array or for varargs.
    """

    java_class: str
    calls: tuple[tuple[str, tuple[Any, ...]], ...] = ()

    def then(self, method: str, *arguments: Any) -> Recipe:
        return replace(self, calls=(*self.calls, (method, arguments)))

    def having(self, **options: Any) -> Recipe:
        """Call one setter per option. None keeps the default, which older releases may lack."""
        calls = tuple((name, (value,)) for name, value in options.items() if value is not None)
        return replace(self, calls=self.calls + calls)

    def classes(self) -> set[str]:
        """The short names of this class and of those among the arguments."""
        found = {self.java_class.split("$")[0]}
        for _, arguments in self.calls:
            for argument in arguments:
                for item in argument if isinstance(argument, list) else [argument]:
                    if isinstance(item, Recipe):
                        found |= item.classes()
        return found


def static(java_class: str, method: str, *arguments: Any) -> Recipe:
    return Recipe(java_class).then(method, *arguments)


def new(java_class: str, *arguments: Any) -> Recipe:
    return static(java_class, "new", *arguments)


def built(java_class: str, *arguments: Any, **options: Any) -> Recipe:
    """`new Class.Builder(arguments).option(value)....build()`."""
    return new(f"{java_class}$Builder", *arguments).having(**options).then("build")
