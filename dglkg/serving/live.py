"""A run with what has happened since it was trained: new events, hidden items and erased users."""

from collections.abc import Collection
from functools import partial

import numpy as np

from dglkg.arguments import Ids, id_list
from dglkg.data.dataset import Dataset
from dglkg.data.events.live import Meaning
from dglkg.data.journal import Journal, digest_of, plain_id
from dglkg.data.numbering import ITEM, USER, id_text
from dglkg.scoring.pieces import events_of, first_event
from dglkg.scoring.queries import VISITOR
from dglkg.serving.lookup import Lookup, Person

EVENTS_OF_A_USER = 10_000  # Only so many of a user's latest count before the next update.
RATINGS_FOR_A_SCALE = 1_000


class News:
    """What one run does not know. Threads may share it."""

    def __init__(self, data: Dataset, journal: Journal | None, forgotten: Collection[str]) -> None:
        """`forgotten` has the digests of users whom other runs have erased."""
        self.data, self.journal, self.forgotten = data, journal, forgotten
        self._unlisted: tuple[int, np.ndarray | None] = 0, Lookup(data, False).unlisted()
        if journal:
            self.mark = journal.mark_of(data.reading)
            self.meaning = Meaning(data, partial(journal.latest_ratings, RATINGS_FOR_A_SCALE))

    def unlisted(self) -> np.ndarray | None:
        if self.journal and (version := self.journal.hidings()) != self._unlisted[0]:
            mask = self.data.is_retired | Lookup(self.data, True).mask(self.journal.hidden())
            self._unlisted = version, mask if mask.any() else None
        return self._unlisted[1]

    def is_erased(self, user: str) -> bool:
        if self.forgotten and not {digest_of(user), digest_of(f"{user}.0")}.isdisjoint(self.forgotten):
            return True
        return self.journal is not None and self.journal.is_erased(user)

    def person(self, user: str, number: int) -> Person | None:
        """A user with their new events, if they have any. One who is not in the data is a `VISITOR`."""
        events = self.journal.events_of(plain_id(user), self.mark, EVENTS_OF_A_USER) if self.journal else ()
        if not events:
            return None
        stored = events_of(self.data, np.array([number]))
        return Person(user, number, self.meaning.over(stored, first_event(self.data, number), events))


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
        stored = self.data.find(USER, texts)
        numbers = np.full(len(texts), VISITOR)
        numbers[stored.known] = stored.numbers
        askers = {
            each: self._asker(*each) for each in dict.fromkeys(zip(texts, numbers.tolist(), strict=True))
        }
        found = np.array([askers[each] for each in zip(texts, numbers.tolist(), strict=True)], np.int64)
        if unknown := [text for (text, _), asker in askers.items() if asker == VISITOR]:
            self.skip(unknown, self.data.not_found(USER, unknown))
        return found[found != VISITOR], found != VISITOR

    def _asker(self, user: str, number: int) -> int:
        if self.news.is_erased(plain_id(user)):
            return VISITOR
        if person := self.news.person(user, number):
            number = self.data.n_users + len(self.people)
            self.people[number] = person
        return number
