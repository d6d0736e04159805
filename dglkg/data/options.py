"""The choices that turn tables into a data set."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from dglkg.data.kinds import KINDS, USUAL_NAMES, column_option
from dglkg.data.splits import METHODS, Shares
from dglkg.data.time_formats import iso_seconds
from dglkg.errors import DglkgError, option
from dglkg.resources import parse_size

MIN_MEMORY = 256 * 2**20
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


@dataclass(frozen=True)
class Options:
    """The options of `prepare`, checked. `of` also takes each list as text with commas."""

    item_name: str | None = None  # the items table's column of names
    attributes: Sequence[str] = ()  # its columns that become relations, each COLUMN[:TYPE]
    user_attributes: Sequence[str] = ()  # the same for the users table
    text: Sequence[str] = ()  # the items table's columns whose words become facts
    numbers: Sequence[str] | None = None  # attributes to cut into bands; None finds them
    flags: Sequence[str] | None = None  # attributes in which only a yes is a fact; None finds them
    missing: Sequence[str] | None = None  # texts that stand for no value; None means the usual ones
    columns: Mapping[str, str] = field(default_factory=dict)  # a heading or position for a role
    no_header: bool = False  # read a text table that has no header by position
    separator: str | None = None  # between cells, where it is not a usual one
    value_separator: Sequence[str] = ()  # between the values in a cell; for attributes, | by default
    encoding: str = "utf-8"
    date_format: str | None = None  # such as %d/%m/%Y
    event_weights: Mapping[str, float] = field(default_factory=dict)  # 0 ignores; below 0 cancels
    min_rating: float | None = None  # the lowest that is a like; None means the middle of the scale
    min_count: int = 0  # the k of a k-core
    split: str = "80/10/10"  # or the dates on which validation and the test start
    split_by: str | None = None  # one of `METHODS`; None chooses by the data
    seed: int = 0
    memory: str | int | None = None  # such as 2GB, or a number of bytes

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Options from the forms in which people give them. None stands for the default."""
        if unknown := sorted(given.keys() - {each.name for each in fields(cls)}):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        given = {name: value for name, value in given.items() if value is not None}
        return cls(**{name: _FORMS.get(name, lambda same: same)(value) for name, value in given.items()})

    def __post_init__(self) -> None:
        if not self.dates():
            self.shares()
        elif self.split_by not in (None, "date"):
            raise DglkgError(f"dates in {option('split')} go only with {option('split_by', 'date')}")
        self.memory_bytes()
        if self.split_by not in (None, *METHODS):
            raise DglkgError(f"{option('split_by')} is {self.split_by!r}; give one of {', '.join(METHODS)}")
        if self.seed < 0 or self.min_count < 0:
            raise DglkgError(f"{option('seed')} and {option('min_count')} cannot be negative")
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]+', self.separator):
            raise DglkgError(f"{option('separator')} is {self.separator!r}; give the text between two cells")
        for key, heading in self.columns.items():
            table, _, role = key.rpartition(".")
            if role not in USUAL_NAMES or (table and table not in KINDS):
                raise DglkgError(
                    f"{column_option(key, heading)} names no role; give one of {', '.join(USUAL_NAMES)}"
                )

    def dates(self) -> list[float] | None:
        """When validation and the test start, in seconds, if `split` gives that and not shares."""
        with suppress(ValueError):
            seconds = [iso_seconds(text.strip()) for text in self.split.split("/")]
            if len(seconds) == 2 and seconds[0] <= seconds[1]:
                return seconds
        return None

    def shares(self) -> Shares:
        try:
            train, valid, test = map(float, self.split.split("/"))
        except ValueError:
            train = valid = test = 0
        total = train + valid + test
        if not (train > 0 and min(valid, test) >= 0 and (math.isclose(total, 100) or math.isclose(total, 1))):
            raise DglkgError(
                f"{option('split')} is {self.split!r}; give three shares that add up to 100, such as "
                "80/10/10, or two dates in order, such as 2024-05-01/2024-06-01"
            )
        return Shares(valid / total, test / total)

    def memory_bytes(self) -> int | None:
        if self.memory is None:
            return None
        size = parse_size(int(self.memory) if str(self.memory).strip().isdecimal() else self.memory)
        if size < MIN_MEMORY:
            raise DglkgError(f"{option('memory')} is {self.memory!r}; give 256MB or more, such as 2GB")
        return size

    def remembered(self) -> dict[str, Any]:
        """What a DATA folder keeps, so that later tables can be read in the same way."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "memory"}


def _texts(given: str | Sequence[Any]) -> tuple[str, ...]:
    listed = given.split(",") if isinstance(given, str) else given
    return tuple(dict.fromkeys(text for one in listed if (text := str(one).strip())))


def _separator(text: str) -> str:
    return _SEPARATOR_NAMES.get(text, text)


def _value_separators(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(_separator(text) for text in ([given] if isinstance(given, str) else given) if text)


def _event_weights(given: str | Mapping[str, float]) -> dict[str, float]:
    pairs = [text.rpartition("=")[::2] for text in _texts(given)] if isinstance(given, str) else given.items()
    try:
        if isinstance(given, str) and not all("=" in text for text in _texts(given)):
            raise ValueError
        weights = {str(name).strip(): float(weight) for name, weight in pairs}
        if all(abs(weight) < 1e30 for weight in weights.values()):
            return weights
    except (TypeError, ValueError):
        pass
    raise DglkgError(f"{option('event_weights')} is {given!r}; give NAME=WEIGHT,... such as view=1,buy=5")


_FORMS: dict[str, Any] = {
    **dict.fromkeys(("attributes", "user_attributes", "text", "numbers", "flags", "missing"), _texts),
    **dict.fromkeys(("min_count", "seed"), int),
    "item_name": str,
    "min_rating": float,
    "no_header": bool,
    "columns": lambda given: {role: str(heading) for role, heading in given.items()},
    "separator": _separator,
    "value_separator": _value_separators,
    "event_weights": _event_weights,
}
