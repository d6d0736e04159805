"""Stored folders keep opening, and public names keep working."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import dglkg
from dglkg.config import TrainConfig
from dglkg.graph.backend import dgl
from dglkg.registry import BUILT_IN, model_spec
from dglkg.storage import Manifest, kind_of
from tests.formats.record import HERE, NEW_ROWS, answers, surface
from tests.support import ROOT, history, hops, small

CHANGELOG = ROOT / "CHANGELOG.md"  # The first column of its tables lists what was removed.
OTHERS_FLAGS = {"--help"}
STORED_RUNS = sorted(path for path in HERE.glob("v[0-9]*/*") if kind_of(path) == "run")


@pytest.fixture(params=sorted(path.name for path in HERE.glob("v[0-9]*")))
def folder(request):
    return HERE / request.param


def label(run):
    return f"{run.parent.name}-{run.name}"


def recorded(folder):
    return json.loads((folder / "answers.json").read_text())


def test_data_and_parts_open_whole(folder):
    for path in [folder / "data", *folder.glob("parts*")]:
        data, manifest = dglkg.Dataset.load(path), Manifest.read(path, "data", "parts")
        manifest.verify()
        assert data.summary().items() >= recorded(folder)["summary"].items()
        assert replace(data).fingerprint == manifest.fingerprint
    edges = []
    for part in (dgl.load_graphs(str(path))[0][0] for path in folder.glob("parts/part-*")):
        tails, heads = (part.ndata["number"][end] for end in part.edges())
        columns = heads, part.edata["relation"], tails
        edges += zip(*(column.tolist() for column in columns), strict=True)
    assert sorted(edges) == hops(data)


@pytest.mark.parametrize("run", STORED_RUNS, ids=label)
def test_a_run_gives_its_recorded_answers(run):
    found, wanted = answers(run), recorded(run.parent)[run.name]
    assert found.pop("top") == wanted.pop("top")
    assert found == {name: pytest.approx(scores, abs=1e-4) for name, scores in wanted.items()}


@pytest.mark.parametrize("run", [run for run in STORED_RUNS if run.name in BUILT_IN], ids=label)
def test_a_run_resumes(run, tmp_path):
    # These are today's default settings, as a user's old command gives them.
    settings_class, copy = model_spec(run.name).config, shutil.copytree(run, tmp_path / "run")
    more = {"epochs": 3} if issubclass(settings_class, TrainConfig) else {}
    dglkg.train(settings_class(**more), run.parent / "data", copy, resume=True)
    assert history(copy)[:2] == history(run) and len(history(copy)) == more.get("epochs", 0)


@pytest.mark.parametrize("run", [run for run in STORED_RUNS if run.name not in BUILT_IN], ids=label)
def test_a_run_with_a_past_can_be_updated(run, tmp_path):
    dglkg.update(run, tmp_path / "run", interactions=NEW_ROWS.assign(user="newer"), epochs=1)
    assert not dglkg.load(tmp_path / "run").recommend("newer", 3)["fallback"].any()


@pytest.mark.parametrize("model", ["itemknn", "kgat"])
def test_held_out_events_are_history_only_for_a_run_that_began_with_this_version(model, tmp_path):
    stored, data = HERE / "v2" / model, dglkg.Dataset.load(HERE / "v2/data")
    resumed = shutil.copytree(stored, tmp_path / "resumed")
    dglkg.train(model_spec(model).config(), HERE / "v2/data", resumed, resume=True)
    dglkg.train(small(model), data, tmp_path / "new")
    for run, goes_by_training in ((stored, True), (resumed, True), (tmp_path / "new", False)):
        loaded = dglkg.load(run)
        of_training = loaded._scorer.scores(dglkg.Queries.of_users(data, np.array([0])))[0]
        served = loaded.score([("u0", item) for item in data.ids[data.catalogue.rows].to_pylist()])["score"]
        assert np.allclose(served, of_training, atol=1e-5) == goes_by_training


def test_every_model_has_a_stored_run():
    assert {run.name for run in STORED_RUNS} >= set(BUILT_IN)


def test_what_the_released_manual_shows_still_works_or_has_an_upgrade_step():
    removed = re.findall(
        r"`([\w-]+)=?`", "".join(re.findall(r"^\| (.*?) \|", CHANGELOG.read_text(), re.MULTILINE))
    )
    now = surface()
    for name, was in json.loads((HERE / "shown.json").read_text()).items():
        assert now[name]["positional"][: len(was["positional"])] == was["positional"], name
        assert set(was["named"]) - {*now[name]["named"], *now[name]["positional"]} <= set(removed), name


def test_every_flag_that_the_manual_names_exists():
    ours = {flag for each in surface().values() for flag in each["named"]}
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        assert set(re.findall(r"`(--[a-z][a-z-]*)", page.read_text())) <= ours | OTHERS_FLAGS, page.name
