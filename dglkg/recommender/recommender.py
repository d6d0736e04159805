"""The verbs of a loaded run. Ids come in and go out; numbers stay inside."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from torch.nn.functional import normalize

from dglkg.data.dataset import ITEM, SPLITS, USER
from dglkg.data.queries import read_pairs
from dglkg.errors import DglkgError
from dglkg.evaluation.baselines import Popularity
from dglkg.evaluation.protocols import Task, known
from dglkg.evaluation.ranking import user_chunks
from dglkg.explain.choosing import choose, reasons
from dglkg.explain.pages import report_page
from dglkg.explain.records import Explanation
from dglkg.progress import log, track
from dglkg.recommender import evaluating, exporting
from dglkg.recommender.kgat_scorer import KGATScorer
from dglkg.recommender.scorer import Scorer, best_of, in_order
from dglkg.storage import PathLike, check_file, new_file
from dglkg.training.run import Run

NEW_USER = "(new user)"
REPORTED_USERS, REPORTED_ITEMS, REPORT_SAMPLE = 3, 5, 5_000

Ids = str | int | Iterable[Any]


class Recommender:
    """What `dglkg.load` returns."""

    def __init__(self, run: Run, scorer: Scorer, depth: int) -> None:
        self._run, self._scorer, self._data, self._depth = run, scorer, scorer.data, depth

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        liked: Ids | None = None,
        candidates: Ids | None = None,
        include_seen: bool = False,
        explain: bool = False,
        paths: int = 3,
        show_users: bool = False,
    ) -> pd.DataFrame:
        """The k best items for these users (or all), or for someone new who `liked` some items.

        The columns are user, rank, item, name, score and fallback, which marks a user with no
        training interactions. `explain` adds reason and paths.
        """
        frames = self._recommend(
            users, k, liked, candidates, include_seen, paths if explain else None, show_users
        )
        return pd.concat(frames, ignore_index=True)

    def _recommend(
        self,
        users: Ids | None,
        k: int,
        liked: Ids | None,
        candidates: Ids | None,
        include_seen: bool,
        paths: int | None,
        show_users: bool,
    ) -> Iterator[pd.DataFrame]:
        """`recommend`, a bounded chunk of users at a time."""
        _at_least_one(k=k, paths=paths)
        data = self._data
        if liked is not None:
            if users is not None or not len(items := self._numbers(ITEM, liked)):
                raise DglkgError("give either users, or at least one liked item for someone new")
            guest = Recommender(
                self._run, self._scorer.with_user(data.with_user(NEW_USER, items)), self._depth
            )
            yield from guest._frames(np.array([data.n_users]), k, candidates, include_seen, paths, show_users)
            return
        numbers = np.arange(data.n_users) if users is None else self._numbers(USER, users)
        yield from self._frames(numbers, k, candidates, include_seen, paths, show_users)

    def _frames(
        self,
        users: np.ndarray,
        k: int,
        candidates: Ids | None,
        include_seen: bool,
        paths: int | None,
        show_users: bool,
    ) -> Iterator[pd.DataFrame]:
        data, allowed = self._data, self._allowed(candidates)
        if idle := int(self._idle[users].sum()):
            log.warning(
                f"{idle:,} users have no training interactions; they get popular items, marked `fallback`"
            )
        chunks = list(user_chunks(max(len(users), 1), data.n_items))
        for chunk in track(chunks, "recommending", len(chunks), len(chunks) > 1):
            some = users[chunk]
            barred = sp.csr_array((len(some), data.n_items)) if include_seen else self._had[some]
            depth = k if isinstance(self._scorer, KGATScorer) else max(k, self._depth)
            columns, scores = in_order(*self._scorer.shortlists(some, barred, allowed, depth), k)
            if (idle_rows := self._idle[some]).any():
                popular = best_of(self._popularity.rows(some[idle_rows]), barred[idle_rows], allowed, k)
                columns[idle_rows], scores[idle_rows] = in_order(*popular, k)
            rows, places = (columns >= 0).nonzero()
            frame = self._table("user", some[rows], places, columns[rows, places], scores[rows, places])
            frame["fallback"] = idle_rows[rows]
            if paths:
                found = [
                    explanation
                    for user, top, values in zip(some.tolist(), columns, scores, strict=True)
                    for explanation in self._explain(
                        user, top[top >= 0] + data.n_users, values, paths, show_users
                    )
                ]
                frame["reason"] = pd.Series([each.text for each in found], dtype=object)
                frame["paths"] = pd.Series([each.to_dict()["paths"] for each in found], dtype=object)
            yield frame

    def similar(self, items: Ids, k: int = 10, *, candidates: Ids | None = None) -> pd.DataFrame:
        """The k items nearest to each of these, by the cosine of their vectors."""
        _at_least_one(k=k)
        data, vectors, frames = self._data, normalize(self._scorer.item_vectors()), []
        asked, allowed = self._numbers(ITEM, items) - data.n_users, self._allowed(candidates)
        if self._run.config.model == "kprn":
            learned = self._popularity.counts > 0
            if not learned[asked].all():
                raise DglkgError("KPRN has no vector for an item with no interactions; ask a KGAT run")
            allowed = learned if allowed is None else learned & allowed
        for chunk in user_chunks(max(len(asked), 1), data.n_items):
            some = asked[chunk]
            itself = sp.csr_array(
                (np.ones(len(some)), some, np.arange(len(some) + 1)), (len(some), data.n_items)
            )
            columns, scores = in_order(*best_of(vectors[some] @ vectors.T, itself, allowed, k), k)
            rows, places = (columns >= 0).nonzero()
            frames.append(
                self._table(
                    "query", some[rows] + data.n_users, places, columns[rows, places], scores[rows, places]
                )
            )
        return pd.concat(frames, ignore_index=True)

    def score(self, pairs: Any) -> pd.DataFrame:
        """user, item and score, in the order of a table, file or list of (user, item) pairs."""
        frame = read_pairs(pairs)
        users, items = self._data.numbers(USER, frame["user"]), self._data.numbers(ITEM, frame["item"])
        return frame.assign(score=self._scorer.pairs(users, items).astype(np.float64))

    def explain(
        self, user: str | int, item: str | int, paths: int = 3, *, show_users: bool = False
    ) -> Explanation:
        """The pair's score, and up to `paths` paths that speak for it."""
        _at_least_one(paths=paths)
        users, items = self._numbers(USER, user), self._numbers(ITEM, item)
        return self._explain(int(users[0]), items, self._scorer.pairs(users, items), paths, show_users)[0]

    def evaluate(
        self,
        split: str = "test",
        k: int | Sequence[int] = (10, 20),
        *,
        negatives: int | None = None,
        baselines: bool = False,
        new_items: bool | None = None,
        explanations: bool = False,
        authors_ndcg: bool = False,
        sample: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Metrics under full ranking or sampled `negatives`, over all users or a fixed `sample` of them."""
        ks = [k] if isinstance(k, int) else list(k)
        _at_least_one(k=min(ks, default=0), negatives=negatives, sample=sample)
        scorer, task = self._scorer, Task.of(self._data, split, new_items, sample)
        result = evaluating.evaluate(scorer, task, ks, negatives, seed, self._depth, baselines, authors_ndcg)
        if explanations:
            task = Task.of(self._data, split, new_items, min(len(task.users), evaluating.EXPLAINED_USERS))
            result["explanations"] = evaluating.evaluate_explanations(
                scorer, task, min(ks), seed, self._depth
            )
        return {"split": split, **result}

    def export(self, out: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
        """Write KGAT's user and item vectors, whose inner product is the score, and its attention."""
        if not isinstance(self._scorer, KGATScorer):
            raise DglkgError("only KGAT's scores are inner products of vectors; export a KGAT run")
        return exporting.export(self._scorer, out, overwrite)

    def report(self, out: PathLike, *, overwrite: bool = False) -> None:
        """Write an HTML page of learning curves, metrics and baselines, and recommendations with reasons."""
        check_file(out, overwrite)
        data, run = self._data, self._run
        split = "test" if len(data.test) else "valid" if len(data.valid) else None
        samples = {}
        for user in data.ids.take(
            np.random.default_rng(0).permutation(np.flatnonzero(~self._idle))[:REPORTED_USERS]
        ).to_pylist():
            samples[user] = [
                self.explain(user, item) for item in self.recommend(user, REPORTED_ITEMS)["item"]
            ]
        page = report_page(
            title=run.folder.resolve().name,
            model=run.config.model,
            settings=run.config.model_dump(mode="json"),
            data=data.summary(),
            history=run.progress.history,
            best_epoch=run.progress.best_epoch,
            evaluation=self.evaluate(split, baselines=True, sample=REPORT_SAMPLE) if split else None,
            samples=samples,
        )
        with new_file(out, overwrite) as draft:
            draft.write_text(page, encoding="utf-8")

    @cached_property
    def _had(self) -> sp.csr_array:
        return known(self._data, SPLITS)

    @cached_property
    def _idle(self) -> np.ndarray:
        return np.bincount(self._data.train[:, 0], minlength=self._data.n_users) == 0

    @cached_property
    def _popularity(self) -> Popularity:
        return Popularity(self._data)

    def _numbers(self, node_type: int, ids: Ids) -> np.ndarray:
        return self._data.numbers(
            node_type, [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)
        )

    def _allowed(self, candidates: Ids | None) -> np.ndarray | None:
        if candidates is None:
            return None
        allowed = np.zeros(self._data.n_items, bool)
        allowed[self._numbers(ITEM, candidates) - self._data.n_users] = True
        return allowed

    def _table(
        self, key: str, askers: np.ndarray, places: np.ndarray, columns: np.ndarray, scores: np.ndarray
    ) -> pd.DataFrame:
        ids, items = self._data.ids, columns + self._data.n_users
        return pd.DataFrame(
            {
                key: ids.take(askers).to_pandas(),
                "rank": places + 1,
                "item": ids.take(items).to_pandas(),
                "name": pd.Series(self._data.labels(items), dtype=str),
                "score": scores.astype(np.float64),
            }
        )

    def _explain(
        self, user: int, items: np.ndarray, scores: np.ndarray, count: int, show_users: bool
    ) -> list[Explanation]:
        data, scorer = self._data, self._scorer
        every = zip(
            data.ids.take(items).to_pylist(),
            data.labels(items),
            scores.tolist(),
            scorer.paths(user, items, count),
            strict=False,
        )
        return [
            Explanation(
                data.ids[user].as_py(),
                item,
                name,
                score,
                scorer.name,
                reasons(paths.where(choose(paths, count, scorer.support(paths))), data, show_users),
            )
            for item, name, score, paths in every
        ]


def _at_least_one(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None and value < 1:
            raise DglkgError(f"--{name} must be at least 1, not {value}")
