"""A generated film catalogue in which tastes follow the attributes. Every name in it is invented."""

from itertools import product

import numpy as np
import pandas as pd

from dglkg.data.dataset import Dataset

USERS, FILMS, UNWATCHED, SERIES = 400, 300, 8, 30
GENRES = "Adventure Animation Comedy Crime Documentary Drama Fantasy Horror Musical Romance Sci-Fi Western"
STUDIOS = (
    "Bluefinch Copperleaf Driftglass Emberwick Foxlantern Greymoth Hollowbell Inkwater Juniperry Kitewood"
)
SETTINGS = "Ashmoor Brinewick Cindervale Dunmarrow Eastwhistle Frostmere Gullhaven Highthorn Ironfen Jadeport"
ADJECTIVES = (
    "Amber Borrowed Crooked Distant Electric Forgotten Gilded Hollow Idle Jealous "
    "Kindly Lunar Marble Nameless Paper Quiet Restless Salty Tangled Velvet"
)
NOUNS = (
    "Almanac Balloon Compass Dynamo Estuary Ferry Gazette Harvest Inkwell Junction "
    "Kettle Lighthouse Meridian Nocturne Orchard Parade Quarry Regatta Signal Turnpike"
)


def demo_catalogue(seed: int = 0) -> Dataset:
    rng = np.random.default_rng(seed)
    films = _films(rng)
    return Dataset.from_tables(
        _viewings(films[:-UNWATCHED], rng),
        items=films,
        item_name="title",
        attributes="genre,studio,setting,series",
        seed=seed,
    )


def _films(rng: np.random.Generator) -> pd.DataFrame:
    titles = rng.permutation([f"The {a} {b}" for a, b in product(ADJECTIVES.split(), NOUNS.split())])
    studios = [f"{name} {kind}" for name, kind in product(STUDIOS.split(), ("Pictures", "Films"))]
    settings = [f"{age} {place}" for age, place in product(("Old", "New"), SETTINGS.split())]
    films = pd.DataFrame(
        {
            "item": [f"f{number}" for number in range(1, FILMS + 1)],
            "title": titles[:FILMS],
            "genre": rng.choice(GENRES.split(), FILMS),
            "studio": rng.choice(studios, FILMS),
            "setting": rng.choice(settings, FILMS),
            "series": "",
        }
    )
    for first, *sequels in rng.permutation(FILMS)[: 3 * SERIES].reshape(SERIES, 3):
        title = titles[first]
        films.loc[[first, *sequels], "series"] = f"{title} trilogy"
        films.loc[sequels, "title"] = [f"{title} II", f"{title} III"]
        for shared in ("genre", "studio"):
            films.loc[sequels, shared] = films.at[first, shared]
    return films


def _viewings(films: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each user favours a genre, a studio, a setting and a series, and popular films a little."""
    appeal = rng.normal(0, 0.5, len(films)) + rng.gumbel(size=(USERS, len(films)))
    for column, strength in {"genre": 3.5, "studio": 3.0, "setting": 2.5, "series": 4.0}.items():
        values = films[column].to_numpy()
        appeal += strength * (rng.choice(values[values != ""], USERS)[:, None] == values)
    ranks = np.argsort(np.argsort(-appeal, axis=1), axis=1)
    users, watched = np.nonzero(ranks < rng.integers(12, 29, (USERS, 1)))
    return pd.DataFrame(
        {"user": [f"u{user + 1}" for user in users], "item": films["item"].to_numpy()[watched]}
    )
