"""Stored folders keep opening, and public names keep working."""

import json
import shutil

import pytest

import dglkg
from dglkg.graph.part import Part, Sizes
from dglkg.storage import FORMAT, Manifest
from dglkg.training.run import Run
from tests.formats.record import HERE, answers, surface
from tests.support import history, hops


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request):
    return HERE / f"v{request.param}"


def recorded(folder):
    return json.loads((folder / "answers.json").read_text())


def test_data_and_parts_open_whole(folder):
    for name in ("data", "parts"):
        data = dglkg.Dataset.load(folder / name)
        assert data.summary() == recorded(folder)["summary"]
        assert data.fingerprint == Manifest.read(folder / name, name).fingerprint
    edges = []
    for part in (Part.load(path, Sizes.of(data)) for path in folder.glob("parts/part-*")):
        columns = part.numbers[part.heads], part.relations, part.numbers[part.tails]
        edges += zip(*(column.tolist() for column in columns), strict=True)
    assert sorted(edges) == hops(data)


def test_a_run_gives_its_recorded_answers_and_resumes(folder, model, tmp_path):
    found, wanted = answers(folder / model), recorded(folder)[model]
    assert found["top"] == wanted["top"] and found["scores"] == pytest.approx(wanted["scores"], abs=1e-4)
    run = shutil.copytree(folder / model, tmp_path / "run")
    dglkg.train(Run.open(run).config.model_copy(update={"epochs": 3}), folder / "data", run, resume=True)
    assert history(run)[:-1] == history(folder / model)


def test_the_public_surface_only_grows():
    now = surface()
    for name, was in json.loads((HERE / "surface.json").read_text()).items():
        assert now[name]["positional"][: len(was["positional"])] == was["positional"], name
        assert set(was["named"]) <= {*now[name]["named"], *now[name]["positional"]}, name
