"""The interface of a processing step, which runs in Python before or after a model."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, dataclass_transform

from ndserve.core.errors import ModelError, quoted

# The steps that model.toml may name.
STEPS: dict[str, type["Step"]] = {}


@dataclass_transform(kw_only_default=True)
class Step:
    """Changes one request's input before the model runs, or its output afterwards.

    A subclass registers itself under `name`, and its annotated fields are its options in
    model.toml. One instance serves every request of a model, from several threads at once.
    `__post_init__` is the place to read a table or to check the options.

    Attributes:
        takes: What `apply` gets: the tensor's `"array"`, a dict of all the `"arrays"` on that
            side of the model, or the bytes of one `"file"`.
        independent_rows: Whether each row's result depends on that row alone, so that
            `ndserve run` may cut a large file into batches.

    Example:
        >>> class Shift(Step, name="shift"):
        ...     by: float = 1.0
        ...
        ...     def apply(self, value):
        ...         return value + self.by
        >>> Shift(by=2.0).apply(3.0)
        5.0
    """

    name: ClassVar[str] = ""
    takes: ClassVar[Literal["array", "arrays", "file"]] = "array"
    independent_rows: ClassVar[bool] = False

    def __init_subclass__(cls, name: str = "") -> None:
        dataclass(kw_only=True, eq=False)(cls)
        if cls.takes not in ("array", "arrays", "file"):
            raise ModelError(f"a step takes {quoted(cls.takes)}; expected array, arrays or file")
        if name := name or vars(cls).get("name", ""):
            if cls.apply is Step.apply:
                raise ModelError(f"the step {quoted(name)} has no `apply` method")
            # A notebook may define the same class again.
            if repr(STEPS.get(name, cls)) != repr(cls):
                raise ModelError(f"two steps are named {quoted(name)}: {STEPS[name]} and {cls}")
            cls.name, STEPS[name] = name, cls

    def apply(self, value: Any) -> Any:
        """Compute the tensor's new value.

        Args:
            value: What `takes` names. Arrays are copies, so they may be changed in place.

        Returns:
            An array. From a file it is one row, with no batch axis. A step on an input may
            return a dict of arrays instead, to fill several inputs.

        Raises:
            InputError: To refuse the request with this message. Any other exception fails the
                request as an internal error.
        """
        raise NotImplementedError
