"""Popularity: everyone gets the items with the most training interactions."""

from dglkg.config import ModelConfig
from dglkg.registry import ModelSpec, closed_form
from dglkg.scoring.fallback import PopularityScorer


class PopularityConfig(ModelConfig):
    """Popularity: the same best sellers for everyone."""

    model = "popularity"
    uses_seed = False


# The scorer counts the run's data when it is loaded, so there are no weights to store.
SPEC = ModelSpec(PopularityConfig, closed_form(lambda config, data: {}), PopularityScorer)
