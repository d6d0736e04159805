import pytest

import dglkg
from tests.evaluation import events
from tests.support import small


@pytest.fixture(scope="session")
def rows():
    return events.log()


@pytest.fixture(scope="session")
def timed(rows):
    return events.prepared(rows)


@pytest.fixture(scope="session")
def timed_runs(timed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")

    class Runs(dict):
        def __missing__(self, model):
            settings = {"leave_out": ["kprn"], "candidates": 5} if model == "hybrid" else {}
            dglkg.train(small(model, **settings), timed, folder / model)
            return self.setdefault(model, folder / model)

    return Runs()
