"""Whether two models differ by more than chance."""

import numpy as np
from scipy import stats


def paired_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p-value of Student's paired t-test, on one value for each user from each model.

    It is 1 if the models agree on every user, or if there is only one user.
    """
    differences = first - second
    if len(differences) < 2 or np.allclose(differences, 0, atol=1e-12):
        return 1.0
    if np.ptp(differences) < 1e-12:  # The same difference for every user leaves no variance to divide by.
        return 0.0
    return float(stats.ttest_rel(first, second).pvalue)


def holm(p_values: dict[str, float]) -> dict[str, float]:
    """The p-values, corrected for their number by Holm's method."""
    corrected, highest = {}, 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - place) * p_values[name])
        corrected[name] = min(highest, 1.0)
    return corrected
