import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest
import torch

import dglkg
from dglkg.cli import main
from dglkg.data.journal import Journal
from dglkg.progress import log
from dglkg.registry import load_plugins
from tests.support import ROOT, generated, small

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
    """`runs[model]` is a run of any registered model, trained when first asked for. Do not change it."""
    folder = tmp_path_factory.mktemp("runs")

    class Runs(dict):
        def __missing__(self, model):
            dglkg.train(small(model), data, folder / model)
            return self.setdefault(model, folder / model)

    return Runs()


@pytest.fixture(scope="session")
def example_plugin(tmp_path_factory):
    """Installs the manual's example model with pip, and gives the folder that it is in."""
    folder = tmp_path_factory.mktemp("plugin")
    source, site = shutil.copytree(ROOT / "examples/cooccurrence", folder / "source"), folder / "site"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        load_plugins.cache_clear()
        yield site


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "journal.db", create=True)) as opened:
        yield opened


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
