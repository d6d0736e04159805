"""A run with what has happened since it was trained: new events, hidden items and erased users."""

from collections.abc import Set
from functools import lru_cache, partial

import numpy as np

from dglkg.arguments import Ids, id_list
from dglkg.data.events.live import Meaning
from dglkg.data.journal import Journal, digest_of, plain_id
from dglkg.data.numbering import ITEM, USER, id_text
from dglkg.data.timeline import TEST, TRAIN, Events
from dglkg.scoring.history import History, items_of, queries_of
from dglkg.scoring.pieces import events_of, first_event
from dglkg.scoring.queries import VISITOR
from dglkg.serving.lookup import Askers, Lookup

EVENTS_OF_A_USER = 10_000  # Only so many of a user's latest count before the next update.
REMEMBERED_USERS = 1_000  # One page often asks for several lists.
RATINGS_FOR_A_SCALE = 1_000


class News:
    """What one run does not know. Threads may share it."""

    def __init__(self, history: History, journal: Journal | None, forgotten: Set[str] = frozenset()) -> None:
        """`history` is the run's own. `forgotten` has the digests of users whom earlier runs had erased."""
        self.data, self.history, self.journal = history.data, history, journal
        table = self.data.tables.get("forgotten")
        self._own = set(table["digest"].to_pylist() if table else ())
        self.forgotten, self._others = self._own | forgotten, forgotten - self._own
        self._unlisted: tuple[int, np.ndarray | None] = 0, Lookup(self.data, False).unlisted()
        self._remembered = lru_cache(REMEMBERED_USERS)(self._asker)
        if journal:
            self.mark = journal.mark_of(self.data.reading)
            journal.warn_of_gap(self.mark)
            self.meaning = Meaning(self.data, partial(journal.latest_ratings, RATINGS_FOR_A_SCALE))

    def unlisted(self) -> np.ndarray | None:
        if self.journal and (version := self.journal.hidings()) != self._unlisted[0]:
            mask = self.data.is_retired | Lookup(self.data, True).mask(self.journal.hidden())
            self._unlisted = version, mask if mask.any() else None
        return self._unlisted[1]

    def is_erased(self, user: str) -> bool:
        return _is_among(user, self._others) or (self.journal is not None and self.journal.is_erased(user))

    def _mark(self, user: str, number: int) -> int:
        """Data that `min_count` has kept a user out of has learned none of their events."""
        return 0 if number == VISITOR and not _is_among(plain_id(user), self._own) else self.mark

    def asker(self, user: str, number: int) -> Askers | None:
        """A user with their new events, if they have any. One who is not in the data is a `VISITOR`."""
        if self.journal and (last := self.journal.last_of(plain_id(user))) > self._mark(user, number):
            return self._remembered(user, number, last)
        return None

    def events(self, user: str, number: int) -> Events:
        stored = events_of(self.data, np.array([number]))
        new = (
            self.journal.events_of(plain_id(user), self._mark(user, number), EVENTS_OF_A_USER)
            if self.journal
            else []
        )
        return self.meaning.over(stored, first_event(self.data, number), new) if new else stored

    def _asker(self, user: str, number: int, last: int) -> Askers:
        """It is remembered until the number of the user's `last` event changes."""
        data, events = self.data, self.events(user, number)
        likes = events.where(events.liked_through(TEST))
        known = likes if self.history.last_liked == TEST else likes.where(likes["split"] == TRAIN)
        seen, liked = items_of(data, events, 1), partial(items_of, data, likes, 1)
        latest = data.catalogue.columns(likes["item"][likes["is_new"]])
        return Askers([user], queries_of(data, np.array([number]), known), lambda: seen, liked, latest)


def _is_among(user: str, digests: Set[str]) -> bool:
    """Data of format 2 may have spelled the id with .0."""
    return bool(digests) and (digest_of(user) in digests or digest_of(f"{user}.0") in digests)


class LiveLookup(Lookup):
    def __init__(self, news: News, skip_unknown: bool | None) -> None:
        super().__init__(news.data, skip_unknown)
        self.news = news

    def unlisted(self) -> np.ndarray | None:
        return self.news.unlisted()

    def find(self, node_type: int, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        if node_type == ITEM:
            return super().find(node_type, ids)
        texts = list(map(id_text, id_list(ids)))
        numbers = self.data.numbers_or(USER, texts, VISITOR).tolist()
        found = {
            text: self._number(text, number)
            for text, number in dict(zip(texts, numbers, strict=True)).items()
        }
        if unknown := [text for text, number in found.items() if number == VISITOR]:
            self.skip(unknown, self.data.not_found(USER, unknown))
        askers = np.array([found[text] for text in texts], np.int64)
        return askers[askers != VISITOR], askers != VISITOR

    def _number(self, user: str, stored: int) -> int:
        if self.news.is_erased(plain_id(user)):
            return VISITOR
        if not (asker := self.news.asker(user, stored)):
            return stored
        number = self.data.n_users + len(self.changed)
        self.changed[number] = asker
        return number
