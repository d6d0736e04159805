import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import dglkg
from dglkg.config import read_config
from dglkg.registry import BUILT_IN, model_spec
from tests.support import ENVIRONMENT, ROOT, finish, small, small_flags, start, tables


def test_help_needs_no_torch():
    """The list of models imports every model's settings."""
    code = "import sys, atexit, dglkg.cli; atexit.register(lambda: print('torch' in sys.modules))"
    code += "; dglkg.cli.main()"
    out, _ = finish(start(sys.executable, "-c", code, "train", "--help"))
    assert "popularity" in out and out.endswith("False\n")


@pytest.mark.parametrize("model", BUILT_IN)
def test_help_describes_every_setting(model, cli):
    shown = " ".join(cli("train", model, "--help").split())
    for name, field in model_spec(model).config.model_fields.items():
        assert field.description and field.description.split()[0] in shown, name
        assert name in shown or f"--{name.replace('_', '-')}" in shown


def test_every_stage_prints_one_json_object(cli):
    for name, table in tables().items():
        table.to_csv(f"{name}.csv", index=False)
    Path("pairs.csv").write_text("User ID;Movie\nu1;i2\nu1;i2\nu0;i5\n")
    Path("users.txt").write_text("u2\nu1\n")
    prepared = cli(
        "prepare", "--interactions", "interactions.csv", "--triples", "triples.csv", "--out", "data", "--json"
    )
    assert prepared.items() <= cli("info", "data", "--json").items()
    assert (
        cli("paths", "data", "--pairs", "pairs.csv", "--out", "p.parquet", "--per-pair", 2, "--json")["paths"]
        == 6
    )
    for model in ("kgat", "kprn"):
        result = cli("train", model, "data", "--out", model, "--epochs", 1, *small_flags(model), "--json")
        assert {"epochs", "best_epoch", "valid", "seconds", "seconds_per_step"} <= set(result)
        assert cli("info", model, "--json")["valid"] == result["valid"]
    shutil.rmtree("data")

    loaded = dglkg.load("kprn", rerank_depth=5)
    assert cli("evaluate", "kprn", "--rerank-depth", 5, "--k", "3", "--json") == loaded.evaluate(k=3)
    assert "popularity" in cli("evaluate", "kprn", "--baselines", "--negatives", 5)
    for out, read in (
        ("r.parquet", pd.read_parquet),
        ("r.csv", pd.read_csv),
        ("r.jsonl", lambda name: pd.read_json(name, lines=True)),
    ):
        assert (
            cli(
                "recommend",
                "kprn",
                "--rerank-depth",
                5,
                "--users",
                "users.txt",
                "--k",
                2,
                "--explain",
                "--out",
                out,
                "--json",
            )["rows"]
            == 4
        )
        assert (
            read(out)["reason"].tolist() == loaded.recommend(["u2", "u1"], 2, explain=True)["reason"].tolist()
        )
    assert len(cli("recommend", "kgat", "--liked", "i1, i2", "--k", 2, "--json")["recommendations"]) == 2
    assert len(cli("recommend", "kprn", "--all-users", "--k", 1).splitlines()) == 31
    assert len(cli("similar", "kgat", "--item", "i1", "--json")["similar"]) == 10
    cli("score", "kprn", "--pairs", "pairs.csv", "--out", "s.csv")
    assert pd.read_csv("s.csv")["item"].tolist() == ["i2", "i2", "i5"]
    explanation = cli(
        "explain", "kgat", "--user", "u0", "--item", "i5", "--paths", 2, "--html", "why.html", "--json"
    )
    assert [
        set(path) >= {"weight", "nodes", "types", "names", "relations", "inverse"}
        for path in explanation["paths"]
    ] == [True] * 2
    assert (
        "<svg" in Path("why.html").read_text()
        and "<svg" in Path(cli("report", "kgat", "--json")["out"]).read_text()
    )
    assert cli("export", "kgat", "--out", "vectors", "--json")["dimensions"] == 8 + 8 + 4 + 1
    assert cli("doctor", "--json")["kernel"] in ("dgl", "torch")
    assert "--overwrite" in cli("score", "kprn", "--pairs", "pairs.csv", "--out", "s.csv", code=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train kgat DATA --out x --set epoch=3", "did you mean 'epochs'"),
        ("train kgat DATA --out x --dropout 2", "dropout"),
        ("train kgat DATA --out x --recipe fast", "'whole-graph' or 'paper'"),
        ("train kprn DATA --out x --config absent.toml", "absent.toml"),
        ("train kprn DATA --out x --init DATA", "give a RUN folder"),
        ("recommend RUN", "give one of"),
        ("recommend RUN --user u0 --out x.xlsx", "unknown extension"),
        ("recommend DATA --user u0", "give a RUN folder"),
        ("train kprn DATA --out x --recipe paper --set cold_share=0.1", "hold_out"),
        ("evaluate RUN --k ten", "--k"),
        ("recommend RUN --user u0 --k 0", "--k must be at least 1"),
        ("train kgta DATA --out x", "the models are"),
        ("explain RUN --user u0 --item nothing", "'nothing'"),
        ("info .", "manifest.json"),
        pytest.param(
            "train kgat DATA --out x --device cuda",
            "no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU"),
        ),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(cli, data_folder, runs, tmp_path, words, message):
    folders = {"DATA": data_folder, "RUN": runs["kgat"]}
    assert message in cli(*(folders.get(word, word) for word in words.split()), code=2)
    assert not list(tmp_path.iterdir())


def test_settings_come_from_the_recipe_then_the_file_then_the_flags(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_bytes(b'\xef\xbb\xbf# saved on Windows\r\nrecipe = "paper"\r\nlr = 0.5\r\nseed = 1\r\n')
    config = read_config(dglkg.KGATConfig, file, {"seed": 2})
    assert (config.loss, config.lr, config.seed) == ("bpr", 0.5, 2)
    file.write_text("hold_out = 0")  # which only the flag makes valid
    assert read_config(dglkg.KPRNConfig, file, {"walk_counts": False}).hold_out == 0
    assert read_config(dglkg.KGATConfig, None, {"recipe": "paper", "batches": 4}).batch_size is None
    for content, message in [
        (b"lr = 0,5", "line 1"),
        ("lr = 1".encode("utf-16"), "UTF-8"),
        (b"lrr = 1", "'lrr'"),
    ]:
        file.write_bytes(content)
        with pytest.raises(dglkg.DglkgError, match=f"settings.toml.*{message}"):
            read_config(dglkg.KGATConfig, file, {})


def test_the_example_configs_are_valid():
    files = sorted(ROOT.glob("launch/configs/*.toml"))
    assert files and all(
        read_config(model_spec(file.name[:4]).config, file, {}).model_fields_set for file in files
    )


def test_names_stay_text_in_the_terminal_a_spreadsheet_and_a_page(cli):
    nasty = ["[red]x[/red]", "\x1b[2Jgone", "=cmd()", "<script>alert(1)</script>"]
    frames = tables()
    frames["items"]["title"] = nasty * 6
    dglkg.train(small("kgat", epochs=1), dglkg.Dataset.from_tables(**frames, item_name="title"), "run")
    for extra in ([], ["--explain"]):
        out = cli("recommend", "run", "--user", "u0", "--k", 30, *extra)
        assert "\x1b" not in out and "\\x1b[2Jgone" in out and nasty[0] in out
    cli("recommend", "run", "--user", "u0", "--k", 30, "--out", "r.csv")
    with Path("r.csv").open(newline="") as file:
        assert "'=cmd()" in {row["name"] for row in csv.DictReader(file)}
    cli("explain", "run", "--user", "u0", "--item", "i3", "--html", "why.html")
    assert "<script" not in Path("why.html").read_text() and "&lt;script&gt;" in Path("why.html").read_text()


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    frames = tables()
    frames["items"]["title"] = "Zoë"
    dglkg.train(small("popularity"), dglkg.Dataset.from_tables(**frames, item_name="title"), tmp_path / "run")
    strict = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = ["recommend", tmp_path / "run", "--user", "u0", "--threads", 1]
    assert "Zo\\xeb" in finish(start(sys.executable, "-m", "dglkg", *command, **strict))[0]


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "dglkg", source / "dglkg", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True, env=ENVIRONMENT)
    out, errors = finish(
        start(sys.executable, site / "bin/dglkg", "demo", cwd=tmp_path, PYTHONPATH=str(site))
    )
    assert list(site.glob("dglkg/paths/**/*.nbi"))  # so it was this copy that ran
    assert "generated" in errors and len(re.findall("you liked", out)) >= 5
    assert "you liked" in (tmp_path / "dglkg-demo/report.html").read_text().lower()
