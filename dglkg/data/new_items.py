"""New items: those that have facts and no training interactions."""

import numpy as np

from dglkg.data.dataset import Dataset


def cold_share_for(data: Dataset) -> float:
    """The share of items whose interactions training should hide, to learn how to score new ones."""
    has_facts, has_history = data.item_facts.sum(1) > 0, data.history.sum(0) > 0
    new = np.mean(has_facts & ~has_history)
    return round(float(np.clip(3 * new, 0.001, 0.4)), 3) if new else 0.0
