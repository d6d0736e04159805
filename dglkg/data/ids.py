"""Ids are text. This is the text that a Python value stands for."""

from typing import Any

import numpy as np


def id_text(value: Any) -> str:
    """The id as a table would give it: 7, 7.0 and " 7" are all "7", while the text "7.0" stays as it is."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()
