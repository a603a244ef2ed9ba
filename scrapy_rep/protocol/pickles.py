"""A JOBDIR may hold public values that were pickled before they had all their fields."""

from typing import Any, TypeVar

_T = TypeVar("_T", bound=type)


def may_grow(cls: _T) -> _T:
    """For a frozen dataclass with slots, whose state is its values in order."""

    def restore(self: Any, state: list[object]) -> None:
        self.__init__(*state)

    cls.__setstate__ = restore  # type: ignore[attr-defined]
    return cls
