"""What the routes that write do. Each checks a whole request, and returns once it is durable."""

import re
from contextlib import suppress

from starlette.exceptions import HTTPException

from dglkg.data.journal import Event, Journal, plain_id
from dglkg.data.numbering import ITEM, USER, id_text
from dglkg.data.time_formats import YEAR_1000, iso_seconds
from dglkg.errors import DglkgError
from dglkg.serving.http import schemas
from dglkg.serving.live import News

YEAR_9900 = 2.5e11  # in seconds


def add_events(news: News, request: schemas.EventsRequest) -> schemas.Taken:
    journal, events = _journal(news), []
    items, unknown = _items(news, [each.item for each in request.events])
    for place, (each, item) in enumerate(zip(request.events, items, strict=True)):
        time = None if each.time is None else _seconds(each.time, f"body.events.{place}")
        name = each.event and each.event.strip()
        events.append(Event(plain_id(each.user), item, name, each.rating, each.quantity, time))
    ids = [None if each.id is None else id_text(each.id) for each in request.events]
    stored = journal.add(events, ids, news.meaning.check_names)
    return schemas.Taken(accepted=stored, ignored=len(events) - stored, unknown=unknown)


def hide(news: News, request: schemas.ItemsRequest, is_hidden: bool) -> schemas.Taken:
    items, unknown = _items(news, request.items)
    _journal(news).hide(items, is_hidden)
    return schemas.Taken(accepted=len(items), unknown=unknown)


def forget(news: News, request: schemas.ForgetRequest) -> schemas.Taken:
    journal, users = _journal(news), list(map(plain_id, request.users))
    # A mistyped id must not pass for an erasure. It is erased all the same, since another run may know it.
    unknown = [
        user
        for user in news.data.find(USER, users).unknown
        if not (journal.last_of(user) or news.is_erased(user))
    ]
    journal.forget(users)
    return schemas.Taken(accepted=len(users), unknown=unknown)


def _journal(news: News) -> Journal:
    if news.journal is None:
        raise HTTPException(404, "this server keeps no journal; start it with --journal FILE")
    return news.journal


def _items(news: News, ids: list[schemas.Key]) -> tuple[list[str], list[str]]:
    """The ids as the data spells them, and those that it lacks."""
    found = news.data.find(ITEM, ids)
    spelled = iter(news.data.ids.take(found.numbers).to_pylist())
    texts = [
        next(spelled) if is_known else plain_id(each) for each, is_known in zip(ids, found.known, strict=True)
    ]
    return texts, found.unknown


def _seconds(time: float | str, where: str) -> float:
    """Seconds since 1970, for those forms of a log's times that need no other row to make them clear."""
    text = id_text(time)
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"(19|20|21)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\d\d){0,3}", text):
            text = f"{text[:8]}T{text[8:] or '00'}"
        if re.fullmatch(r"-?\d+(\.\d+)?", text):
            seconds = float(text) / 1000 ** min(max(len(str(int(abs(float(text))))) - 9, 0) // 3, 3)
        else:
            seconds = iso_seconds(text)
        if YEAR_1000 < seconds < YEAR_9900:
            return seconds
    raise DglkgError(
        f"{where}: the time {text[:60]!r} cannot be read; give 2024-03-14T09:30:00Z, or seconds since 1970"
    )
