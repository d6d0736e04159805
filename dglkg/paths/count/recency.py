"""What the times of the training interactions say: which items are in demand, and what a user did last.

"Now" is the last training interaction, so nothing after it can be seen.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.scoring.queries import Queries

# An age is the share of all training interactions that came later, so it does not depend on the unit of
# time or on a few wrong dates.
HALF_LIVES = {"recent popularity": 1 / 8, "very recent popularity": 1 / 64}
# An item in a history counts half as much after this many later items.
HISTORY_HALF_LIFE = 5


def recent_popularity(data: Dataset) -> dict[str, np.ndarray]:
    """For each of `HALF_LIVES`, the total weight of each item's interactions, discounted by their age."""
    columns, weights, ages = data.catalogue.columns(data.train[:, 1]), data.weights("train"), _ages(data)
    return {
        name: np.bincount(columns, weights * 0.5 ** (ages / half_life), data.n_items).astype(np.float32)
        for name, half_life in HALF_LIVES.items()
    }


def _ages(data: Dataset) -> np.ndarray:
    return pd.Series(data.times("train")).rank(ascending=False, pct=True).fillna(1).to_numpy()


class Recency:
    """The ages of the items and users, and each user's history with its older items discounted."""

    def __init__(self, data: Dataset) -> None:
        users, columns = data.train[:, 0], data.catalogue.columns(data.train[:, 1])
        times, weights = pd.Series(data.times("train")), data.weights("train")
        ages, self.popularity = _ages(data), recent_popularity(data)
        # The age of each item's first interaction, and of each user's last. A visitor is the last user.
        self.item_ages, self.user_ages = np.zeros(data.n_items), np.ones(data.n_users + 1)
        np.maximum.at(self.item_ages, columns, ages)
        np.minimum.at(self.user_ages, users, ages)

        later = times.groupby(users).rank(ascending=False, na_option="bottom").to_numpy() - 1
        recent = weights * 0.5 ** (later / HISTORY_HALF_LIFE)
        shape = (data.n_users + 1, data.n_items)
        self._recent = sp.csr_array((recent * (recent > 1e-3 * weights), (users, columns)), shape, np.float32)
        self._recent.eliminate_zeros()

    def recent_history(self, queries: Queries) -> sp.csr_array:
        """Queries × items: the history with its older items discounted. A visit's items are the newest."""
        # A training item leaves the history when a later event takes it back.
        return self._recent[queries.users].multiply(queries.history.sign()) + queries.visit
