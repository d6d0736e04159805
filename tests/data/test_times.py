"""Times as programs and spreadsheets write them, under any usual heading."""

import random
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pandas as pd
import pytest

from dglkg.data import times
from dglkg.errors import DglkgError
from tests.data.reading import read

INPUTS = Path(__file__).parent / "inputs"
MOMENT = 1710407158  # 2024-03-14 09:05:58 UTC
MIDNIGHT = MOMENT - MOMENT % 86400


def log(**columns):
    return pd.DataFrame(columns, dtype=object).assign(user="u", item="a")


def seconds(*cells, **options):
    return read(log(timestamp=list(cells)), **options)["timestamp"]


def utc(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ("compact-times/log.csv", [MOMENT, 1710493558, 1710579958]),
        ("mixed-time-units/*.csv", [1710000000, 1710086400, *range(1700000000, 1700604801, 86400)]),
        ("time-headings/events.csv", [1700000000, 1700000100, 1700000200]),
        ("time-headings/ratings.csv", [utc(2024, 5, 1), utc(2024, 1, 2), utc(2024, 1, 2), utc(2024, 1, 1)]),
        ("zone-names", [MOMENT, 1710410400] * 4),
    ],
)
def test_the_times_of_the_cases(files, wanted):
    assert read(INPUTS / files)["timestamp"] == wanted


def test_one_moment_in_many_forms_within_one_column():
    forms = [
        *(MOMENT * 1000**power for power in range(4)),
        *("20240314090558", "20240314090558000", "20240314T090558Z", "45365.379143518518"),
        *("2024-03-14 09:05:58", "2024-03-14T09:05:58.000000000Z", "2024/3/14 9:05:58,000"),
        *("2024-03-14 10:05:58 BST", "2024-03-14 02:05:58 PDT", "2024-03-14 10:05:58 Europe/Paris"),
        *("2024-03-14T14:35:58+05:30", "2024-03-14 10:05:58+01", "2024-03-14T09:05:58Z[UTC]"),
        *("Thu, 14 Mar 2024 09:05:58 GMT", "Thu Mar 14 04:05:58 EST 2024", "14/Mar/2024:09:05:58 +0000"),
        *("March 14th, 2024 at 9:05:58\u202fam", "14-MAR-24 09:05:58", "3/14/2024 6:05:58 PM JST"),
        *("3/14/24 9:05:58", "2024年3月14日 9:05:58", "2024-03-14 13:05:58 +0400 +04"),
    ]
    assert dict(zip(forms, seconds(*forms), strict=True)) == dict.fromkeys(forms, MOMENT)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y%m%d%H%M", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %B %Y %H:%M"),
        *("%a %b %d %H:%M:%S %z %Y", "%Y-%m-%dT%H:%M%z"),
    ],
)
def test_random_moments_come_back(form, monkeypatch):
    monkeypatch.setattr(times, "SAMPLE", 3)
    draw = random.Random(0)
    wanted = [60 * draw.randrange(16_000_000, 29_000_000) for _ in range(200)]
    zones = [timezone(timedelta(hours=draw.randint(-9, 9))) if "%z" in form else UTC for _ in wanted]
    assert (
        seconds(*(datetime.fromtimestamp(*each).strftime(form) for each in zip(wanted, zones, strict=True)))
        == wanted
    )


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        ([0, 1, 2, 45365, 20240314, 20240332, 20240333], None),
        (["2024031409", "", "NULL", "nan"], [MOMENT - 358, None, None, None]),
        (["20240314.0", "20240315.0"], [MIDNIGHT, MIDNIGHT + 86400]),
        (["2024-03-14", "0000-00-00 00:00:00", "NaT"], [MIDNIGHT, None, None]),
        (["3/14/2024 12:00 AM", "3/14/2024 12:00 PM"], [MIDNIGHT, MIDNIGHT + 43200]),
    ],
)
def test_places_in_an_order_stay_and_blanks_have_no_time(cells, wanted):
    assert seconds(*cells) == (wanted or cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-03-14", "soon"], "row 2: the timestamp 'soon' cannot be read"),
        (["1", "soon"], "row 2: the timestamp 'soon'"),
        (["2024-03-14", "7"], "row 2: the timestamp '7'"),
        (["2024-03-14", "2024-02-30"], "row 2.*cannot be read"),
        (["2024-03-14", "24-03-14"], "row 2.*cannot be read"),
        (["20240314090558", "20240315090558", "20241315090558"], "row 3.*cannot be read"),
        (["14032024", "15032024"], "row 1.*--date-format"),
        (["2024-03-14 10:00 CST"], "row 1.*unclear zone CST"),
        (["01/01/2024", "03/04/2024"], "row 2.*day-first or month-first"),
        (["13/01/2024", "01/13/2024"], "row 2.*another order than the interactions table, row 1"),
    ],
)
def test_an_unclear_time_is_refused(cells, message):
    with pytest.raises(DglkgError, match=message):
        seconds(*cells)


def test_an_earlier_format_only_breaks_a_tie():
    settled = read(log(date=["03/04/2024", "13/04/2024"]))["date_format"]
    assert seconds("03/04/2024 00:00", earlier_format=settled) == [utc(2024, 4, 3)]
    assert seconds("03/04/2024", "03/14/2024", earlier_format=settled) == [utc(2024, 3, 4), MIDNIGHT]
    assert seconds("2024-03-14", earlier_format=settled) == [MIDNIGHT]
    assert seconds("14032024", date_format="%d%m%Y") == [MIDNIGHT]
    assert seconds("03/04/2024", MOMENT, date_format="%m/%d/%Y") == [utc(2024, 3, 4), MOMENT]
    with pytest.raises(DglkgError, match="'13/04/2024' cannot be read"):
        seconds("13/04/2024", date_format="%m/%d/%Y")


def test_each_part_has_its_own_order_of_day_and_month():
    europe, america, unclear = (log(date=["03/04/2024", last]) for last in ("14/03/2024", "03/14/2024", ""))
    assert read([europe, america])["timestamp"] == [utc(2024, 4, 3), MIDNIGHT, utc(2024, 3, 4), MIDNIGHT]
    assert read([unclear, america])["timestamp"][0] == utc(2024, 3, 4)
    with pytest.raises(DglkgError, match="day-first or month-first"):
        read([europe, america, unclear])


@pytest.mark.parametrize(
    "heading", ["InvoiceDate", "updated_at", "t_dat", "Start Time", "purchased_on", "ts_ms"]
)
def test_the_event_s_own_time_is_found_among_others(heading):
    others = {"birth_date": "1990-01-01", "watch_time": "310", "time": "00:00", "release date": "2001-01-01"}
    later = {} if heading == "updated_at" else {"ship_date": "2024-03-20"}
    assert "timestamp" not in read(log(**{name: [cell] for name, cell in others.items()}))
    columns = {name: [cell] for name, cell in (others | later | {heading: "2024-03-14 09:05:58"}).items()}
    assert read(log(**columns))["timestamp"] == [MOMENT]


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [
        ({"Date": "14.03.2024", "Time": "09:05:58"}, MOMENT),
        ({"order_time": "9:05:58 AM", "order_date": "20240314"}, MOMENT),
        ({"date": datetime(2024, 3, 14), "time": "10:05:58+01:00"}, MOMENT),
        ({"date": "2024-03-14", "delivery_time": "09:05"}, MIDNIGHT),
        ({"date": "2024-03-14 09:05:58", "time": "09:05"}, MOMENT),
        ({"date": {"$date": "2024-03-14T00:00:00Z"}, "time": "09:05:58"}, MOMENT),
    ],
)
def test_a_date_and_a_clock_time_in_two_columns(columns, wanted):
    assert read(log(**{name: [cell] for name, cell in columns.items()}))["timestamp"] == [wanted]
