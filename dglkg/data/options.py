"""The choices that turn tables into a data set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dglkg.data.columns import USUAL_NAMES
from dglkg.errors import DglkgError


@dataclass(frozen=True)
class Options:
    item_name: str | None = None  # a column of the items table
    attributes: str | Sequence[str] = ()  # columns of the items table, each COLUMN[:TYPE]
    split: str = "80/10/10"
    split_by: str = "random"  # or "time" or "item"
    seed: int = 0
    min_rating: float | None = None
    min_count: int = 0  # the k of a k-core
    columns: Mapping[str, str] = field(default_factory=dict)  # such as {"user": "Account"}
    no_header: bool = False  # read a text table that has no header by position
    encoding: str = "utf-8"
    date_format: str | None = None

    def __post_init__(self) -> None:
        self.shares()
        if self.split_by not in ("random", "time", "item"):
            raise DglkgError(f"--split-by is {self.split_by!r}; give random, time or item")
        if self.seed < 0 or self.min_count < 0:
            raise DglkgError("--seed and --min-count cannot be negative")
        if unknown := sorted(set(self.columns) - set(USUAL_NAMES)):
            raise DglkgError(f"--column names {unknown[0]!r}; give one of {', '.join(USUAL_NAMES)}")

    def shares(self) -> tuple[float, float]:
        """The parts of the whole that go to validation and to test."""
        try:
            train, valid, test = map(float, self.split.split("/"))
        except ValueError:
            train = valid = test = 0
        total = train + valid + test
        if not (train > 0 and min(valid, test) >= 0 and (math.isclose(total, 100) or math.isclose(total, 1))):
            raise DglkgError(
                f"--split is {self.split!r}; give three shares that add up to 100, such as 80/10/10"
            )
        return valid / total, test / total

    def attribute_types(self) -> dict[str, str]:
        """Each attribute column, with the type of its values."""
        listed = self.attributes.split(",") if isinstance(self.attributes, str) else self.attributes
        parts = [one.partition(":") for one in listed if one.strip()]
        return {column.strip(): kind.strip() or column.strip() for column, _, kind in parts}
