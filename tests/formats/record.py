"""Record what a release promises: `python -m tests.formats.record`.

That is the names that its manual shows, and folders of its format version. Those are recorded once, and never
change.
"""

import inspect
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import typer

import dglkg
from dglkg.cli import app
from dglkg.registry import BUILT_IN, model_spec
from dglkg.serving.recommender import Recommender
from dglkg.storage.manifest import FORMAT, kind_of
from tests.hybrid import shop
from tests.support import ROOT, finish, small, small_flags, tables, torchrun

HERE = Path(__file__).parent
PAIRS = [(f"u{user}", f"i{item}") for user in range(3) for item in range(4)]
NEW_ROWS = pd.DataFrame(
    {"user": ["u0", "new", "new"], "item": ["new", "i1", "i2"], "event": "buy", "timestamp": 1_700_000_100}
)


def everything():
    """Generated data with all that the format can hold: events, times, facts about users and friends."""
    frames = tables(users=8, items=10, each=5, entities=4)
    frames["interactions"]["event"] = ["view", "view", "buy", "view"] * 10
    frames["interactions"]["timestamp"] = range(1_700_000_000, 1_700_000_040)
    users = pd.DataFrame({"user": [f"u{n}" for n in range(8)], "city": list("aabbccab")})
    friends = pd.DataFrame({"user": ["u0", "u1"], "friend": ["u1", "u5"]})
    options = {"item_name": "title", "user_attributes": "city", "event_weights": "view=1,buy=3"}
    return dglkg.Dataset.from_tables(**frames, users=users, friends=friends, split="60/20/20", **options)


def answers(run):
    model = dglkg.load(run, device="cpu")
    visit = model.recommend(liked=["i1", "i2"], k=3)
    return {
        "scores": model.score(PAIRS)["score"].tolist(),
        "top": model.recommend(["u0", "u1"], 3)["item"].tolist(),
        "visitor's scores": visit["score"].tolist(),
    }


def record_runs_with_a_past(folder):
    """Runs that a plain training on the small data does not give."""
    dglkg.train(small("kgat", refit=True), folder / "data", folder / "kgat-refit")
    words = "train", "kgat", folder / "parts", "--out", folder / "kgat-two-ranks", "--epochs", 2
    finish(torchrun(2, "-m", "dglkg", *words, *small_flags("kgat")))
    dglkg.train(shop.settings_that_keep_kprn(), shop.shop(), folder / "hybrid-with-kprn")
    for name in ("kgat", "hybrid-with-kprn"):
        dglkg.update(folder / name, folder / f"{name}-updated", interactions=NEW_ROWS, forget_users=["u7"])


def surface():
    """Each public callable's arguments and each command's flags, positional ones first and in order."""
    methods = [
        (dglkg.Dataset, ["from_tables", "from_folder", "from_dgl", "updated", "load", "save", "summary"]),
        (dglkg.PathSampler, ["sample", "write"]),
    ]
    methods.append((Recommender, [name for name in vars(Recommender) if not name.startswith("_")]))
    callables = {name: each for name in dglkg.__all__ if inspect.isfunction(each := getattr(dglkg, name))}
    callables["PathSampler"] = dglkg.PathSampler
    callables |= {
        f"{owner.__name__}.{name}": getattr(owner, name) for owner, names in methods for name in names
    }
    found = {"names": {"positional": [], "named": sorted(dglkg.__all__)}}
    for name, each in callables.items():
        arguments = inspect.signature(each).parameters.values()
        positional = [one.name for one in arguments if one.kind == one.POSITIONAL_OR_KEYWORD]
        found[name] = {
            "positional": positional,
            "named": [one.name for one in arguments if one.kind == one.KEYWORD_ONLY],
        }
    configs = [model_spec(name).config for name in BUILT_IN]
    found |= {config.__name__: {"positional": [], "named": list(config.model_fields)} for config in configs}
    commands = dict(typer.main.get_command(app).commands)
    commands |= {f"train {name}": command for name, command in commands.pop("train").commands.items()}
    for name, command in commands.items():
        words = [word for parameter in command.params for word in parameter.opts + parameter.secondary_opts]
        flags = [word for word in words if word.startswith("--")]
        found[f"dglkg {name}"] = {"positional": [word for word in words if word not in flags], "named": flags}
    return found


def shown_in(pages, found):
    """That part of a surface which these pages of a manual name."""
    words = set(re.findall(r"-*\w[\w-]*", "\n".join(page.read_text() for page in pages)))
    return {
        name: each | {"named": [one for one in each["named"] if one in words]} for name, each in found.items()
    }


def write_shown(shown):
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in shown.items())
    (HERE / "shown.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_shown(shown_in([ROOT / "README.md", *ROOT.glob("docs/**/*.md")], surface()))
    if not (folder := HERE / f"v{FORMAT}").exists():
        data = everything()
        data.save(folder / "data")
        dglkg.partition(data, 2, folder / "parts")
        dglkg.partition(data, 2, folder / "parts-distdgl", format="distdgl")
        for model in BUILT_IN:
            dglkg.train(small(model), data, folder / model)
        record_runs_with_a_past(folder)
        recorded = {"summary": data.summary()}
        for run in sorted(path for path in folder.iterdir() if kind_of(path) == "run"):
            shutil.rmtree(run / "tensorboard", ignore_errors=True)
            (run / ".lock").unlink(missing_ok=True)
            recorded[run.name] = answers(run)
        (folder / "answers.json").write_text(json.dumps(recorded, indent=1) + "\n")
