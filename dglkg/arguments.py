"""Checks and conversions for the arguments of the public functions."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import Any

from dglkg.errors import DglkgError, option

# A reason that rests on one person quotes their history, and with two, each could read the other's.
MIN_PEOPLE = 3
NAMES_LISTED = 12  # in an error message

# One id, or several. Ids are text; a number stands for its text, so 7 and 7.0 both find "7".
Ids = str | int | float | Iterable[Any]


def passed_on(arguments: dict[str, Any], *kept: str) -> dict[str, Any]:
    """A function's arguments, for a function that it calls and that gives them the same names.

    Args:
        arguments: The function's `locals()`, before it has made any of its own.
        kept: Those that it deals with itself, besides `self` and the command line's `as_json`.
    """
    return {name: value for name, value in arguments.items() if name not in (*kept, "self", "as_json")}


def is_one_id(ids: Ids) -> bool:
    return isinstance(ids, str) or not isinstance(ids, Iterable)


def id_list(ids: Any) -> list[Any]:
    return [ids] if is_one_id(ids) else list(ids)


def at_least_one(**options: Any) -> None:
    """Refuse any of these options that is given and is not a whole number of 1 or more."""
    for name, value in options.items():
        if value is not None and not isinstance(value, Integral):
            raise DglkgError(f"{option(name)} must be a whole number, not {value!r}")
        if value is not None and int(value) < 1:
            raise DglkgError(f"{option(name)} must be at least 1, not {value}")


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise DglkgError(f"{option(name)} is {', '.join(choices[:-1])} or {choices[-1]}, not {value!r}")


def closest_names(name: object, known: Sequence[str]) -> str:
    """For a message about an unknown name, the known ones that are most like it."""
    closest = get_close_matches(str(name), known, NAMES_LISTED, cutoff=0)
    return ", ".join(closest) + (", ..." if len(known) > NAMES_LISTED else "")


def list_lengths(k: int | str | Iterable[int]) -> list[int]:
    """The values of k for an evaluation, from one number, several, or text such as "10,20"."""
    try:
        lengths = [int(each) for each in k.split(",")] if isinstance(k, str) else id_list(k)
    except ValueError:
        raise DglkgError(f"{option('k')} is {k!r}; give whole numbers, such as 10,20") from None
    for length in lengths or [0]:
        at_least_one(k=length)
    return [int(length) for length in lengths]
