"""A run as the server holds it. Its methods give the bodies of the answers."""

import secrets
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dglkg.arguments import MIN_PEOPLE
from dglkg.data.dataset import Dataset
from dglkg.data.journal import Journal
from dglkg.data.numbering import id_text
from dglkg.errors import DglkgError
from dglkg.explain.options import RelationNames, phrases_for, relation_numbers
from dglkg.scoring.history import History
from dglkg.scoring.pieces import is_large
from dglkg.serving.http import schemas
from dglkg.serving.http.search import Search
from dglkg.serving.live import LiveLookup, News
from dglkg.serving.loading import open_run
from dglkg.serving.recommender import Recommender
from dglkg.storage import PathLike
from dglkg.storage.manifest import digest

Body = dict[str, Any]


@dataclass(frozen=True)
class Wording:
    """The server's own choices for reasons. A request can hide more, but cannot show what these hide."""

    hide_relations: RelationNames | None = None
    max_hops: int | None = None
    min_people: int = MIN_PEOPLE
    phrases: PathLike | None = None


class ServedRun:
    def __init__(
        self,
        folder: Path,
        wording: Wording,
        journal: Journal | None = None,
        forgotten: Set[str] = frozenset(),
    ) -> None:
        """`forgotten` is that of the run before, so that going back to an older one brings nobody back."""
        run, scorer = open_run(folder, "cpu")
        data, self.wording = scorer.data, wording
        history = History.served(data, run.progress.serves_all_events)
        self.news = News(history, None)  # No erasure may get in the way of the trial requests.
        self.model = Recommender(run, scorer, (folder,), lookup=self._lookup)
        self.search = Search(self.model._item_values)
        self.phrases = phrases_for(data, wording.phrases)
        self.hidden = [data.relations[number] for number in relation_numbers(data, wording.hide_relations)]
        self.identity = {
            "run": folder.name,
            "id": digest([run.manifest.details["config"], run.manifest.files])[:16],
            "model": run.config.model,
            "users": data.n_users,
            "items": data.n_items,
        }
        self._warm_up(data)
        self.news = News(history, journal, forgotten)

    def _lookup(self, skip_unknown: bool | None) -> LiveLookup:
        return LiveLookup(self.news, skip_unknown)

    def _warm_up(self, data: Dataset) -> None:
        """Answer one request of each kind.

        That shows that the run works. It also compiles code and builds the indexes that wait for their first
        use, so that the workers share them and no customer waits for them. Those of reasons and facts are
        the size of the graph, so for a large run they are built only if a request needs them.
        """
        (user, item), is_small = data.ids.take(data.train[0]).to_pylist(), not is_large(data)
        for who in ({"user": user}, {"liked": [item]}, {"user": user, "liked": [item]}, {}):
            rows = self.recommend(schemas.RecommendRequest(**who, k=3, explain=is_small))["recommendations"]
            if not np.isfinite([row["score"] for row in rows]).all():
                raise DglkgError(f"{self.identity['run']} gives scores that are not numbers; train it again")
        self.recommend(schemas.RecommendRequest(user=user, only_seen=True))
        self.similar(schemas.SimilarRequest(items=item))
        for relation in data.relations if is_small else ():
            with suppress(DglkgError):  # No item may have this relation.
                self.recommend(schemas.RecommendRequest(max_per={relation: 1}))

    def recommend(self, request: schemas.RecommendRequest) -> Body:
        arguments = vars(request) | self._reason_options(request)
        arguments["liked"] = request.liked or []  # In Python, neither a user nor items means all users.
        frame = self.model.recommend(arguments.pop("user"), **arguments)
        return _body("recommendations", frame) | self._ids()

    def similar(self, request: schemas.SimilarRequest) -> Body:
        return _body("similar", self.model.similar(**vars(request))) | self._ids()

    def _ids(self) -> Body:
        return {"request": secrets.token_hex(16), "run": self.identity["id"]}

    def score(self, request: schemas.ScoreRequest) -> Body:
        return _body("scores", self.model.score(**vars(request)))

    def explain(self, request: schemas.ExplainRequest) -> Body:
        user, item = id_text(request.user), id_text(request.item)
        return self.model.explain(user, item, **self._reason_options(request)).to_dict()

    def items(self, text: str, k: int) -> Body:
        unlisted = self.news.unlisted()
        return self.search.items(
            text, k, self.news.data.is_retired if unlisted is None else unlisted, self.hidden
        ).model_dump()

    def relations(self) -> Body:
        return self.search.relations(self.hidden).model_dump()

    def _reason_options(self, request: schemas.WithReasons) -> dict[str, Any]:
        return {
            "paths": request.paths,
            "hide_relations": [*self.hidden, *request.hide_relations],
            "max_hops": min(filter(None, (self.wording.max_hops, request.max_hops)), default=None),
            "min_people": self.wording.min_people,
            "phrases": self.phrases,
        }


def _body(name: str, frame: pd.DataFrame) -> Body:
    unknown = frame.attrs.pop("unknown", [])  # pandas would copy this list for each column that we read.
    columns = {heading: column.tolist() for heading, column in frame.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return {name: rows, "unknown": unknown}
