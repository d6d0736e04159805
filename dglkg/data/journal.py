"""The journal: one SQLite file of the events, hidden items and erased users that a server was told of.

Every worker reads it, and it outlives any run. An event has a `number`, which rises with each one. A data set
remembers the last number that it has taken, so no event is lost or counted twice whichever run is served.
"""

import hashlib
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from dglkg.data.numbering import id_text
from dglkg.data.read.cells import WHOLE
from dglkg.errors import DglkgError
from dglkg.progress import log
from dglkg.storage import PathLike

APPLICATION_ID, VERSION = 0x64676C6B, 1  # "dglk", in the file's header
KEPT_DAYS = 30  # A run that is no older can be gone back to with no loss.
WAIT_SECONDS = 5  # for another process's write
ROWS_AT_ONCE = 5_000
# When SQLite moves entries between pages, it can leave copies behind. Those of an index move all the time, so
# indexes hold only hashes. Rows move only when others are deleted, so an erasure empties them in place.
SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS state (id TEXT, last INTEGER, pruned INTEGER, hidings INTEGER);
    INSERT INTO state SELECT hex(randomblob(8)), 0, 0, 0 WHERE NOT EXISTS (SELECT * FROM state);
    CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, id_hash BLOB, user_hash BLOB,
        user TEXT, item TEXT, event TEXT, rating REAL, quantity REAL, time REAL);
    CREATE INDEX IF NOT EXISTS by_user ON events (user_hash);
    CREATE UNIQUE INDEX IF NOT EXISTS by_id ON events (id_hash) WHERE id_hash IS NOT NULL;
    CREATE INDEX IF NOT EXISTS rated ON events (number) WHERE rating IS NOT NULL;
    CREATE TABLE IF NOT EXISTS event_names (name TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS hidden (item TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS erased (digest TEXT PRIMARY KEY);
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT"""


class JournalUnavailable(DglkgError):
    """The journal cannot be used just now, as when its disk is full."""


class JournalBusy(JournalUnavailable):
    """Another process has held the journal for too long."""


class Event(NamedTuple):
    """A row of a log. A cell that is None decides nothing, as in a file that lacks the column."""

    user: str
    item: str
    event: str | None = None
    rating: float | None = None
    quantity: float | None = None
    time: float | None = None


_CELLS = ", ".join(Event._fields)
_TYPES = pa.schema(zip(Event._fields, [pa.string()] * 3 + [pa.float64()] * 3, strict=True))


class Backlog(NamedTuple):
    """What a data set has yet to take from a journal."""

    events: pa.Table = _TYPES.empty_table()
    erased: Sequence[str] = ()  # digests
    marks: Mapping[str, int] = {}  # by the journal's id, the number that the data set will have come to


def plain_id(value: Any) -> str:
    """An id without the .0 that pandas puts on whole numbers."""
    text = id_text(value)
    return text[:-2] if re.fullmatch(WHOLE, text) else text


def digest_of(user: str) -> str:
    """All that is kept of an erased user."""
    return hashlib.sha256(user.encode(errors="replace")).hexdigest()


def _hash(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(digest_of(text))[:12]


class Journal:
    """Each thread gets its own connection. A process must `close` its own before it forks."""

    def __init__(self, path: PathLike, create: bool = False) -> None:
        self.path, self._local = Path(path).absolute(), threading.local()
        if create and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)  # It holds what people bought.
        if not self.path.is_file():
            raise DglkgError(f"there is no journal at {path}; give the file that `serve` was given")
        [header] = self._rows("SELECT * FROM pragma_application_id, pragma_user_version")
        if create and not self._rows("SELECT * FROM sqlite_master"):
            with self._connected() as connection:
                connection.executescript(SCHEMA)
        elif header != (APPLICATION_ID, VERSION):
            raise DglkgError(f"{path} is not a journal of this version of dglkg; give another file")
        [(self.id,)] = self._rows("SELECT id FROM state")
        self._inode = self.path.stat().st_ino

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            yield getattr(self._local, "connection", None) or self._connect()
        except sqlite3.DatabaseError as error:
            kind = JournalBusy if "BUSY" in error.sqlite_errorname else JournalUnavailable
            raise kind(f"the journal {self.path.name} cannot be used: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw", WAIT_SECONDS, isolation_level=None, uri=True
        )
        # A commit waits for the disk, and what is deleted is overwritten.
        connection.executescript("""
            PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
            PRAGMA journal_size_limit = 16000000; PRAGMA mmap_size = 1000000000""")
        self._local.connection = connection
        return connection

    def close(self) -> None:
        if connection := vars(self._local).pop("connection", None):
            connection.close()

    def _rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        with self._connected() as connection:
            return connection.execute(sql, values).fetchall()

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise JournalUnavailable(
                f"the journal {self.path.name} was moved or replaced; start the server again"
            )
        with self._connected() as connection, connection:
            connection.execute(f"BEGIN {mode}")
            yield connection

    def add(
        self,
        events: Sequence[Event],
        ids: Sequence[str | None],
        check_names: Callable[[set[str], set[str]], None] = lambda *_: None,
    ) -> int:
        """Store all of these events or none, and count those that are neither repeats nor of erased users.

        `check_names` is given their names and the journal's, and may refuse them.
        """
        with self._transaction() as connection:
            if names := {each.event.lower() for each in events if each.event}:
                check_names(names, {name for (name,) in self._rows("SELECT name FROM event_names")})
                connection.executemany("INSERT OR IGNORE INTO event_names VALUES (?)", zip(names))
            # Numbers follow the clock, so they go on rising even in a journal that was restored from a copy.
            [(first,)] = self._rows("SELECT max(last + 1, ?) FROM state", time.time_ns() // 1000)
            rows = []
            for number, (given_id, event) in enumerate(zip(ids, events, strict=True), first):
                if not self.is_erased(event.user):
                    stamp = number / 1e6 if event.time is None else event.time
                    rows.append((number, _hash(given_id), _hash(event.user), *event[:-1], stamp))
            connection.execute("UPDATE state SET last = ?", [first + len(events)])
            insert = "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            return connection.executemany(insert, rows).rowcount

    def hide(self, items: Iterable[str], is_hidden: bool) -> None:
        change = (
            "INSERT OR IGNORE INTO hidden VALUES (?)" if is_hidden else "DELETE FROM hidden WHERE item = ?"
        )
        with self._transaction() as connection:
            connection.executemany(change, zip(items))
            connection.execute("UPDATE state SET hidings = hidings + 1")

    def forget(self, users: Sequence[str]) -> None:
        with self._transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO erased VALUES (?)", zip(map(digest_of, users)))
            emptied = ", ".join(f"{name} = NULL" for name in ("id_hash", "user_hash", *Event._fields))
            connection.executemany(f"UPDATE events SET {emptied} WHERE user_hash = ?", zip(map(_hash, users)))
        # The write-ahead log still has copies of their rows. SQLite does not wait for another's checkpoint.
        deadline = time.monotonic() + WAIT_SECONDS
        while self._rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                raise JournalBusy("the users are forgotten, but copies of their rows are in use; ask again")
            time.sleep(0.01)

    def is_erased(self, user: str) -> bool:
        return bool(self._rows("SELECT 1 FROM erased WHERE digest = ?", digest_of(user)))

    def last_of(self, user: str) -> int:
        """The number of the user's latest event, or 0."""
        return self._rows("SELECT max(number) FROM events WHERE user_hash = ?", _hash(user))[0][0] or 0

    def events_of(self, user: str, after: int, most: int) -> list[Event]:
        """The user's latest events with a number above `after`, in the order of their arrival."""
        latest = (
            f"SELECT {_CELLS} FROM events WHERE user_hash = ? AND number > ? ORDER BY number DESC LIMIT ?"
        )
        return list(map(Event._make, reversed(self._rows(latest, _hash(user), after, most))))

    def latest_ratings(self, most: int) -> list[float]:
        latest = "SELECT rating FROM events WHERE rating IS NOT NULL ORDER BY number DESC LIMIT ?"
        return [rating for (rating,) in self._rows(latest, most)]

    def hidings(self) -> int:
        """A number that changes whenever `hidden` does."""
        return self._rows("SELECT hidings FROM state")[0][0]

    def hidden(self) -> list[str]:
        return [item for (item,) in self._rows("SELECT item FROM hidden")]

    def mark_of(self, reading: Mapping[str, Any]) -> int:
        """The last number that a data set has taken, given what it remembers."""
        return reading.get("journals", {}).get(self.id, 0)

    def warn_of_gap(self, mark: int) -> None:
        """Say so if events after this number have been pruned."""
        if self._rows("SELECT pruned FROM state")[0][0] > mark:
            log.warning(
                f"{self.path.name} no longer has some events of over {KEPT_DAYS} days ago. Only later "
                "runs have learned them, unless this run's files had them too"
            )

    def backlog(self, after: int, until: int | None = None) -> Backlog:
        """The events between two numbers, by default to the end, and every erasure, as of one moment."""
        with self._transaction("DEFERRED") as connection:
            [(last,)] = self._rows("SELECT coalesce(?, last) FROM state", until)
            between = f"""SELECT {_CELLS} FROM events
                WHERE number > ? AND number <= ? AND user IS NOT NULL ORDER BY number"""
            cursor, pieces = connection.execute(between, [after, last]), []
            while rows := cursor.fetchmany(ROWS_AT_ONCE):
                pieces.append(pa.record_batch(list(zip(*rows, strict=True)), schema=_TYPES))
            erased = [digest for (digest,) in self._rows("SELECT digest FROM erased")]
        return Backlog(pa.Table.from_batches(pieces, _TYPES), erased, {self.id: max(after, last)})

    def prune(self, learned: int) -> None:
        """Delete the events up to this number that arrived more than `KEPT_DAYS` ago."""
        until = min(learned, int(1e6 * (time.time() - KEPT_DAYS * 86_400)))
        oldest = "SELECT max(number) FROM (SELECT number FROM events WHERE number <= ? ORDER BY 1 LIMIT ?)"
        while last := self._rows(oldest, until, ROWS_AT_ONCE)[0][0]:
            with self._transaction() as connection:
                connection.execute("DELETE FROM events WHERE number <= ?", [last])
                connection.execute("UPDATE state SET pruned = ?", [last])
            time.sleep(0.1)  # SQLite keeps no queue, so a server that waits to write needs a pause to get in.
