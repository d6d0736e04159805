from itertools import count
from types import SimpleNamespace

from dglkg import progress


def test_long_work_logs_the_time_left(monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count(0, 20).__next__))
    monkeypatch.setattr(progress.log, "info", lines.append)
    assert list(progress.track(range(5), "Sorting", 5)) == list(range(5))
    assert lines == ["Sorting: 2 of 5, about 0:01:00 left", "Sorting: 4 of 5, about 0:00:20 left"]
