"""A user's own model, aggregator and callback, and the types that their editor sees."""

import ast
import json
import os
import shutil
import sys

import pytest
import torch

import dglkg
from dglkg import DglkgError
from tests.support import ROOT, finish, history, small, start, stored

EXAMPLE = ROOT / "examples/cooccurrence/dglkg_cooccurrence.py"


def test_the_page_shows_the_whole_example():
    assert len(EXAMPLE.read_text().splitlines()) < 80
    assert EXAMPLE.read_text() in (ROOT / "docs/add-a-model.md").read_text()


def test_the_command_line_finds_an_installed_model(example_plugin, data_folder, tmp_path):
    command = [sys.executable, "-m", "dglkg", "train", "cooccurrence", data_folder, "--out", tmp_path / "run"]
    path = f"{ROOT}{os.pathsep}{example_plugin}"
    result = json.loads(finish(start(*command, "--set", "fact_weight=2", "--json", PYTHONPATH=path))[0])
    loaded = dglkg.load(tmp_path / "run")
    assert loaded._run.config.fact_weight == 2 and result["valid"] == loaded.evaluate("valid", 20)["metrics"]


def test_a_name_or_settings_that_are_taken_are_refused():
    class Mine(dglkg.ModelConfig):
        pass

    for name, config, message in [
        ("kgat", Mine, "already"),
        ("My Model", Mine, "lower-case"),
        ("mine", dglkg.KGATConfig, "of their own"),
        ("mine", dict, "subclass"),
    ]:
        with pytest.raises(DglkgError, match=message):
            dglkg.register_model(name, config, dict, dglkg.Scorer)
    with pytest.raises(DglkgError, match="settings first"):
        dglkg.train(Mine(), "data", "run")


def test_a_users_aggregator_is_trained_stored_and_served(data, tmp_path, monkeypatch):
    class Difference(torch.nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.linear = torch.nn.Linear(inputs, outputs)

        def forward(self, own, around):
            return self.linear(own - around)

    dglkg.register_aggregator("difference", Difference)
    for name, epochs in (("one", 1), ("again", 1), ("two", 2)):
        result = dglkg.train(small("kgat", aggregator="difference", epochs=epochs), data, tmp_path / name)
    one, again, two = (
        stored(tmp_path / name)["layers.0.layer.linear.weight"] for name in ("one", "again", "two")
    )
    assert torch.equal(one, again) and not torch.equal(one, two)
    assert dglkg.load(tmp_path / "two").evaluate("valid", 20)["metrics"] == pytest.approx(result["valid"])

    monkeypatch.delitem(sys.modules["dglkg.models.kgat.settings"].registered, "difference")
    for call in (lambda: dglkg.load(tmp_path / "two"), lambda: dglkg.KGATConfig(aggregator="difference")):
        with pytest.raises(DglkgError, match="no aggregator 'difference'"):
            call()


def test_the_callback_gets_each_epochs_row(model, data, tmp_path):
    rows = []
    dglkg.train(small(model), data, tmp_path / "run", on_epoch=rows.append)
    assert rows == history(tmp_path / "run") and len(rows) == 2


def test_every_public_name_is_imported_for_type_checkers_from_its_home():
    imports = [
        node
        for node in ast.walk(ast.parse((ROOT / "dglkg/__init__.py").read_text()))
        if isinstance(node, ast.ImportFrom)
    ]
    typed = {name.asname: node.module for node in imports for name in node.names if name.asname}
    assert sorted(typed) == sorted(dglkg.__all__)
    assert all(getattr(dglkg, name) is getattr(sys.modules[home], name) for name, home in typed.items())


def test_compiled_code_runs_where_no_cache_can_be_written(tmp_path):
    """Root may write anywhere, so a file stands where each of numba's cache folders would have to be."""
    shutil.copy(ROOT / "dglkg/compiled.py", tmp_path)
    (tmp_path / "use.py").write_text(
        "from compiled import compiled\n@compiled()\ndef f(x): return 2 * x\nprint(f(21))"
    )
    (tmp_path / "__pycache__").touch()
    nowhere = str(tmp_path / "__pycache__")
    out, _ = finish(start(sys.executable, "use.py", cwd=tmp_path, HOME=nowhere, XDG_CACHE_HOME=nowhere))
    assert out == "42\n"
