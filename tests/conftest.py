import json
import signal
import sys

import pytest
import torch

import dglkg
from dglkg.cli import main
from dglkg.progress import log
from tests.support import generated, small

collect_ignore = ["benchmarks"]
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data():
    return generated()


@pytest.fixture(scope="session")
def data_folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "data"
    data.save(folder)
    return folder


@pytest.fixture(scope="session")
def runs(data, tmp_path_factory):
    """A trained run of each model. Tests must not change them."""
    folder = tmp_path_factory.mktemp("runs")
    for model in ("kgat", "kprn"):
        dglkg.train(small(model), data, folder / model)
    return {model: folder / model for model in ("kgat", "kprn")}


@pytest.fixture(params=["kgat", "kprn"])
def model(request):
    return request.param


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs a command in this process. Gives its JSON or its text; for a failure, its message."""
    monkeypatch.chdir(tmp_path)
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    before = signal.getsignal(signal.SIGTERM)

    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["dglkg", *map(str, words)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, errors = capfd.readouterr()
        assert (ended.value.code or 0) == code, errors
        return errors if code else json.loads(out) if "--json" in words else out

    yield run
    signal.signal(signal.SIGTERM, before)
