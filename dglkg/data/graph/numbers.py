"""Numbers in attributes: reading them as people write them, and cutting them into bands."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dglkg.data.read.cells import comparable

RANGE = "range"  # The bands of the column "price" have the type "price range".
BANDS = 6
FEW_NUMBERS = 20  # A column with no more distinct numbers than this keeps them as its values.
NUMBER_SHARE = 0.95  # of the cells that are not missing

_UNIT = re.compile(r"[A-Z]{0,2}\$|[%£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|CAD|AUD|INR|JPY|kr\.?|zł|円|元")
_FORMS = {
    point: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{groups} '’]\d{{2,3}})*[{groups} '’]\d{{3}}|\d*)([{point}]\d+)?(?<=\d)"
        r"([eE][+-]\d\d?)?"
    )
    for point, groups in (".,", ",.")
}
# Nothing in whole numbers tells ages and years from brand ids and zip codes, so the heading must.
_AMOUNT = re.compile(
    r"(price|cost|amount|msrp|fee|rent|salary|income|budget|revenue|year|age|weight|height|width|length|depth"
    r"|duration|runtime|minute|second|page|count|quantity|stock|rating|score|vote|calorie|mileage|distance"
    r"|preis|prix|precio|prezzo|jahr|alter|edad)s?|(unit|list|sale)price"
)
_CODE = re.compile(r"(id|code|zip|postcode|sku|isbn|ean|upc|version|tag|category|class|group)s?")


def read_numbers(texts: Sequence[str]) -> np.ndarray:
    """The number in each of a column's texts, or NaN. The others decide what the comma in 1,299 is."""
    # An older format's cells are lists of one value.
    bare = [_UNIT.sub("", comparable(text)).strip('[" ]').replace("−", "-") for text in texts]
    by_point, by_comma = (np.array([_number(text, point) for text in bare], float) for point in _FORMS)
    first, second = sorted((by_point, by_comma), key=lambda numbers: np.isnan(numbers).sum())
    return np.where(np.isnan(first), second, first)


def _number(text: str, point: str) -> float:
    if len(text) > 40 or not _FORMS[point].fullmatch(text):
        return np.nan
    return float(re.sub(rf"[^\d{point}eE+-]", "", text).replace(",", "."))


def are_amounts(heading: str, texts: Sequence[str], numbers: np.ndarray) -> bool:
    """Whether a column's cells are many numbers that measure something, and are no codes."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) <= FEW_NUMBERS or np.isnan(numbers).mean() > 1 - NUMBER_SHARE:
        return False
    if any(map(_AMOUNT.fullmatch, words[-1:])):
        return True
    looks_it = any(map(_AMOUNT.fullmatch, words)) or (distinct % 1).any() or any(map(_UNIT.search, texts))
    return bool(looks_it) and not any(map(_CODE.fullmatch, words))


def bands_of(numbers: np.ndarray) -> np.ndarray:
    """The name of each number's band. The bands are about equally full, and hold their lower ends."""
    distinct, ends = np.unique(numbers), set()
    for band in range(1, BANDS):
        low, high = np.quantile(numbers, [(band - 0.3) / BANDS, (band + 0.3) / BANDS], method="lower")
        if low < distinct[-1]:
            ends.add(_roundest(low, max(high, distinct[distinct > low][0])))
    cuts, last = sorted(ends), 0 if (distinct % 1).any() else 1  # Whole numbers read better as 25 to 34.
    if not cuts:
        return np.array([f"{each:.12g}" for each in numbers], object)
    names = [f"up to {cuts[0] - 1:.12g}" if last else f"under {cuts[0]:.12g}"]
    for low, high in pairwise(cuts):
        names.append(f"{low:.12g}" if low == high - last else f"{low:.12g} to {high - last:.12g}")
    return np.array([*names, f"{cuts[-1]:.12g} and up"], object)[np.searchsorted(cuts, numbers, "right")]


def _roundest(low: float, high: float) -> float:
    """The roundest number that is above `low` and at most `high`."""
    for power in range(15, -10, -1):
        for step in (5 * 10.0**power, 10.0**power):
            if low < (number := round(np.floor(high / step + 1e-9) * step, 10)) <= high:
                return number
    return high
