"""A loaded run. Its methods take and give the user's own ids; node numbers stay inside."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from dglkg.arguments import MIN_PEOPLE, Ids, at_least_one, list_lengths, passed_on
from dglkg.data.numbering import ITEM, USER
from dglkg.data.output import check_table, write_table
from dglkg.data.queries import read_pairs
from dglkg.distributed.group import ALONE, Group
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.explanations import EXPLAINED_USERS, measure_explanations
from dglkg.evaluation.protocols import Task
from dglkg.explain.options import PhrasesSource, RelationNames
from dglkg.explain.records import Explanation
from dglkg.progress import log
from dglkg.reports.pages import explanation_page, report_page
from dglkg.runs.run import Run
from dglkg.scoring.history import Everyone
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer
from dglkg.serving.explaining import Explaining
from dglkg.serving.list_maker import ListMaker
from dglkg.serving.lookup import Lookup, list_columns, table
from dglkg.serving.rules import ItemValues, Rules, Where
from dglkg.storage import Manifest, PathLike, check_file, checksums, new_file, new_folder

REPORTED_USERS, REPORTED_ITEMS = 3, 5


class Recommender:
    """A trained model, as `dglkg.load` returns it. It never changes, so threads may share it."""

    def __init__(
        self,
        run: Run,
        scorer: Scorer,
        sources: tuple[Path, ...],
        group: Group = ALONE,
        lookup: Callable[[bool | None], Lookup] | None = None,
    ) -> None:
        """`lookup` makes each request's. A server gives one that knows what has happened since training."""
        self._run, self._scorer, self._data, self._sources = run, scorer, scorer.data, sources
        self._all_events = run.progress.serves_all_events
        self._lookup = lookup or partial(Lookup, scorer.data)
        self._list_maker = ListMaker(scorer, self._all_events, group)
        self._explaining, self._item_values, self._group = Explaining(scorer), ItemValues(scorer.data), group

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        liked: Ids | None = None,
        candidates: Ids | None = None,
        exclude: Ids | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        include_seen: bool = False,
        only_seen: bool = False,
        skip_unknown: bool = False,
        explain: bool = False,
        paths: int = 3,
        show_users: bool = False,
        hide_relations: RelationNames | None = None,
        max_hops: int | None = None,
        min_people: int = MIN_PEOPLE,
        phrases: PhrasesSource | None = None,
    ) -> pd.DataFrame:
        """The k best items for each user.

        Args:
            users: One id or several. With neither this nor `liked`, every user but the guests.
            k: The length of each list.
            liked: The items of a visit: someone new, or with one id in `users`, that user's latest items.
                They are in order, oldest first, and may repeat. Someone new with no items gets popular ones.
            candidates: The only items to choose from.
            exclude: Items to leave out.
            where: Conditions, as ["Genre=Comedy", "Genre=Drama", "price<=25"] or as {"Genre": ["Comedy",
                "Drama"], "price<=": 25}. The operators are =, !=, <, <=, > and >=. Several values that one
                relation must equal are alternatives. A value is given by its id or its name.
            max_per: The most items in a list that share a value, by relation, such as {"Director": 2}.
            include_seen: Allow items that the user has had, liked or not.
            only_seen: List only items that the user has liked and not taken back, and those in `liked`.
            skip_unknown: Go on without ids and values that are not in the data, and list them in the
                result's `attrs["unknown"]`. An unknown user in a list of users gets no rows. One who is
                given alone, or with `liked`, is served as someone new.
            explain: Add the columns `reason` and `paths`.
            paths: The most paths in one explanation.
            show_users: Name the other users on each path. This is for analysts, and not for customers.
            hide_relations: Relations that no reason may use. "interact" hides other people's interactions.
            max_hops: The most hops in a reason.
            min_people: A reason through unnamed people is given only if it holds for this many.
            phrases: Your own wording for the reasons: a TOML file, or its tables as a mapping.

        Returns:
            A row for each item: user, rank, item, name, score, and fallback, which marks a user who got
            popular items because the model knows nothing about them.
        """
        first, *others = self.recommend_in_batches(**passed_on(locals()))
        return pd.concat([first, *others], ignore_index=True) if others else first

    def recommend_in_batches(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        liked: Ids | None = None,
        candidates: Ids | None = None,
        exclude: Ids | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        include_seen: bool = False,
        only_seen: bool = False,
        skip_unknown: bool = False,
        explain: bool = False,
        paths: int = 3,
        show_users: bool = False,
        hide_relations: RelationNames | None = None,
        max_hops: int | None = None,
        min_people: int = MIN_PEOPLE,
        phrases: PhrasesSource | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The rows of `recommend`, a batch of users at a time, for more users than fit in memory."""
        at_least_one(k=k)
        options = self._explaining.options(paths, show_users, hide_relations, max_hops, min_people, phrases)
        lookup, fallbacks = self._lookup(skip_unknown), 0
        rules = Rules.of(self._item_values, lookup, candidates, exclude, where, max_per)
        for askers in self._list_maker.askers(lookup, users, liked):
            lists, queries = self._list_maker.best(askers, rules, k, include_seen, only_seen), askers.queries
            is_fallback = ~self._scorer.knows(queries)
            fallbacks += int(is_fallback.sum())
            columns = list_columns(self._data, "user", askers.ids, lists)
            columns["fallback"] = is_fallback[lists.entries()[0]]
            if explain:
                found = [
                    explanation
                    for row, (items, scores) in enumerate(zip(*lists, strict=True))
                    for explanation in self._explaining.explain(
                        askers.ids[row], queries[[row]], items[items >= 0], scores[items >= 0], options
                    )
                ]
                columns["reason"] = pd.Series([each.text for each in found], dtype=object)
                columns["paths"] = pd.Series([each.to_dict()["paths"] for each in found], dtype=object)
            yield table(columns, lookup)
        if fallbacks and liked is None and not only_seen:
            log.warning(f"{fallbacks:,} users have no history; they get popular items, marked `fallback`")

    def similar(
        self,
        items: Ids,
        k: int = 10,
        *,
        candidates: Ids | None = None,
        exclude: Ids | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        skip_unknown: bool = False,
    ) -> pd.DataFrame:
        """The k items most like each of `items`.

        A model with item vectors compares them by their cosine. Any other gives what it would recommend to
        someone who liked only that item. The columns are query, rank, item, name and score. The rules and
        `skip_unknown` work as in `recommend`.
        """
        at_least_one(k=k)
        data, lookup = self._data, self._lookup(skip_unknown)
        columns = lookup.columns(items)
        rules = Rules.of(self._item_values, lookup, candidates, exclude, where, max_per)
        lists = self._list_maker.similar(columns, rules, k)
        asked = data.ids.take(data.catalogue.nodes(columns)).to_pylist()
        return table(list_columns(data, "query", asked, lists), lookup)

    def score(self, pairs: Any, *, skip_unknown: bool = False) -> pd.DataFrame:
        """A table of user, item and score, for a data frame, file or list of (user, item) pairs.

        With `skip_unknown`, a pair with an unknown id is left out, and the id is listed as in `recommend`.
        """
        frame, lookup = read_pairs(pairs), self._lookup(skip_unknown)
        users, has_user = lookup.find(USER, frame["user"])
        nodes, has_item = lookup.find(ITEM, frame["item"])
        columns = self._data.catalogue.columns(nodes[has_user[has_item]])
        scores = self._list_maker.scores(lookup, users[has_item[has_user]], columns)
        known = frame[has_user & has_item].reset_index(drop=True)
        return table({"user": known["user"], "item": known["item"], "score": scores.astype(float)}, lookup)

    def explain(
        self,
        user: str | int,
        item: str | int,
        paths: int = 3,
        *,
        show_users: bool = False,
        hide_relations: RelationNames | None = None,
        max_hops: int | None = None,
        min_people: int = MIN_PEOPLE,
        phrases: PhrasesSource | None = None,
        html: PathLike | None = None,
        overwrite: bool = False,
    ) -> Explanation:
        """The pair's score, and up to `paths` paths that speak for it.

        `html` is a page to write, which draws the paths. The other options are those of `recommend`.
        """
        options = self._explaining.options(paths, show_users, hide_relations, max_hops, min_people, phrases)
        lookup = self._lookup(None)
        asker, columns = self._list_maker.one(lookup, lookup.users([user])[0]), lookup.columns([item])
        scores = self._list_maker.scores_for(asker, columns)
        explanation = self._explaining.explain(asker.ids[0], asker.queries, columns, scores, options)[0]
        if html is not None:
            self._write_page(html, explanation_page(explanation), overwrite, (self._sources, phrases))
        return explanation

    def evaluate(
        self,
        split: str = "test",
        k: int | str | Sequence[int] = (10, 20),
        *,
        next: bool = False,
        include_seen: bool = False,
        negatives: int | None = None,
        baselines: bool = False,
        new_items: bool | None = None,
        explanations: bool = False,
        authors_ndcg: bool = False,
        sample: int | None = None,
        seed: int = 0,
        per_user: PathLike | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Measure, on held-out interactions, the lists that `recommend` serves.

        Args:
            split: "test" or "valid".
            k: One list length or several.
            next: Predict each held-out event from all of its user's earlier events, held out or not.
            include_seen: Let the lists hold items that the user has had. A repeat is then a hit.
            negatives: Rank each held-out item against this many unseen items, not the whole catalogue.
            baselines: Also measure popularity and the walk.
            new_items: Whether to rank only items with no training interaction. By default, only if all
                held-out items are such.
            explanations: Also measure the explanations.
            authors_ndcg: Also give NDCG as the KGAT authors' code computes it.
            sample: Evaluate a fixed sample of this many users.
            seed: The seed of the negatives.
            per_user: A .parquet, .csv or .jsonl file for each user's metrics.
            overwrite: Replace that file if it exists.

        Returns:
            `metrics`, the same for `groups` of users and items with and without a history, and `baselines`.
        """
        ks = list_lengths(k)
        at_least_one(negatives=negatives, sample=sample)
        if per_user is not None:
            self._on_first_rank(lambda: check_table(per_user, overwrite, self._sources))
        protocol = {"next": next, "include_seen": include_seen, "all_events": self._all_events}
        task = Task.of(self._data, split, new_items, sample, **protocol)
        evaluation = Evaluation(task, ks, negatives, seed, authors_ndcg, self._group)
        result, of_users = evaluation.measure(self._scorer, baselines)
        if explanations:
            task = Task.of(self._data, split, new_items, min(result["users"], EXPLAINED_USERS), **protocol)
            result["explanations"] = measure_explanations(self._scorer, task, min(ks), seed)
        if per_user is not None:
            self._on_first_rank(lambda: write_table([of_users], per_user, overwrite))
        return {"split": split, **result}

    def export(self, out: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
        """Write the folder `out`, with user and item vectors whose inner product is the score.

        It has no retired items. KGAT adds its attention. Returns the numbers of users, items and dimensions.
        """

        def write() -> dict[str, Any]:
            with new_folder(out, "export", overwrite, self._sources) as draft:
                summary = self._scorer.export(draft, cast(Queries, Everyone(self._list_maker.history)))
                Manifest(draft, "export", self._run.manifest.fingerprint, summary, checksums(draft)).write()
            return summary

        return self._on_first_rank(write)

    def report(self, out: PathLike, *, show_users: bool = False, overwrite: bool = False) -> None:
        """Write the HTML page `out`: metrics, learning curves, and recommendations with reasons.

        The sample users, whose reasons quote their histories, are named only with `show_users`.
        """
        self._on_first_rank(lambda: check_file(out, overwrite, self._sources))
        data, run = self._data, self._run
        split = "test" if len(data.test) else "valid" if len(data.valid) else None
        active = np.random.default_rng(0).permutation(np.unique(data.train[:, 0]))[:REPORTED_USERS]
        samples = {
            f"user {user}" if show_users else f"sample user {number}": [
                self.explain(user, item) for item in self.recommend(user, REPORTED_ITEMS)["item"]
            ]
            for number, user in enumerate(data.ids.take(active).to_pylist(), 1)
        }
        summary = data.summary()
        if summary["warnings"] and not show_users:  # They quote rows of the log, with their ids.
            summary["warnings"] = [f"`prepare` gave {len(summary['warnings'])}, which `dglkg info` shows"]
        page = report_page(
            title=run.folder.resolve().name,
            model=run.config.model,
            settings=run.config.model_dump(mode="json"),
            data=summary,
            seconds=run.progress.seconds,
            trainings=run.progress.curves(run.config.model),
            evaluation=self.evaluate(split, baselines=True) if split else None,
            samples=samples,
        )
        self._write_page(out, page, overwrite, self._sources)

    def _write_page(self, path: PathLike, page: str, overwrite: bool, inputs: Any) -> None:
        def write() -> None:
            with new_file(path, overwrite, inputs) as draft:
                draft.write_text(page, encoding="utf-8")

        self._on_first_rank(write)

    def _on_first_rank(self, work: Callable[[], Any]) -> Any:
        """Only rank 0 touches files. The others wait for its result, however long that takes."""
        with self._group.patiently():
            return self._group.first(work)
