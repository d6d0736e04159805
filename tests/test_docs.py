"""The commands and examples in the docs run, on generated tables with the names that they use."""

import json
import re
import shlex
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.data.numbering import USER
from dglkg.registry import BUILT_IN, model_spec
from tests import reference
from tests.support import ROOT, finish, free_port, small, start, wait_for

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These need the network, or what it brings.
PUBLIC_DATA = re.compile("ml-100k|amazon-book|ml-1m|last-fm")


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    lines = (re.sub("^torchrun .* -m ", "", line) for line in block.replace("\\\n", " ").splitlines())
    return [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.startswith("dglkg ") and not PUBLIC_DATA.search(line)
    ]


def order_lines(random, size=900):
    """A generated shop, with the columns and the oddities of the one in the manual."""
    orders, items = np.sort(random.integers(200, size=size)), random.integers(40, size=size)
    customers = np.append(random.choice([np.nan, *range(12347, 12370)], 199), 12347)
    lines = {
        "InvoiceNo": 536_000 + orders,
        "StockCode": np.where(items > 0, (22_000 + items).astype(str), "POST"),
        "Description": [
            f"{('RED', 'BLUE', 'PINK')[n % 3]} {('MUG', 'BAG', 'TIN', 'BOX')[n % 4]} {n}" for n in items
        ],
        "Quantity": random.choice([1, 6, 12, -1], size),
        "InvoiceDate": (pd.Timestamp("2011-01-04") + pd.to_timedelta(31 * orders, "h")).strftime(
            "%m/%d/%Y %H:%M"
        ),
        "UnitPrice": 0.25 + items / 4,
        "CustomerID": customers[orders],
    }
    return pd.DataFrame(lines)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("home"), np.random.default_rng(0)
    ids = ["alien", "blade-runner", *(f"film-{n}" for n in range(28))]
    values = {
        name: [f"{name} {n % count}" for n in range(30)]
        for name, count in (("Genre", 3), ("Director", 8), ("Cast", 11))
    }
    pd.DataFrame({"film": ids, "Title": [each.title() for each in ids], **values}).to_csv(
        folder / "films.csv", index=False
    )
    rows = [(user, item, 4) for user in ["ada", *range(20)] for item in random.choice(ids, 10, replace=False)]
    pd.DataFrame(rows, columns=["user", "item", "rating"]).to_csv(folder / "ratings.csv", index=False)
    (folder / "today.csv").write_text("user,item,rating\nbo,alien,5\nbo,film-3,4\n")
    (folder / "pairs.csv").write_text("user,item\nada,alien\n")
    order_lines(random).to_csv(folder / "online-retail.csv", index=False)
    for name in ("launch", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    data = dglkg.Dataset.from_tables(
        folder / "ratings.csv", items=folder / "films.csv", attributes="Genre,Director"
    )
    data.save(folder / "data/films")
    for model in ("kgat", "kprn"):
        dglkg.train(small(model), data, folder / "runs" / model)
    return folder


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(kind == "python" or commands(text) for kind, text in blocks(page))],
    ids=lambda page: page.name,
)
def test_examples_run(page, home, cli, tmp_path):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    for query, name in re.findall(
        r"^```sql\n(-- (\S+)\n.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        Path(name).write_text(query)
    for kind, text in blocks(page):
        for output in re.findall(r'(?:--out |\.save\(")(data/films|runs/kgat|runs/kprn)(?![\w-])', text):
            shutil.rmtree(output)  # the page makes this one itself
        if kind == "python":
            ratings = pd.read_csv("ratings.csv").rename(columns={"user": "Account"})
            exec(text, {"dglkg": dglkg, "ratings": ratings, "films": pd.read_csv("films.csv")})
        for words in commands(text):
            assert cli(*words)


@pytest.mark.skipif(not shutil.which("curl"), reason="the manual's commands need curl")
def test_going_live(home, tmp_path):
    """Its commands run as they are written. The test starts the units' commands in place of systemd."""
    text = (ROOT / "docs/serving.md").read_text().partition("## Going live")[2].partition("\n## ")[0]
    url = f"http://127.0.0.1:{(port := free_port())}"
    text = text.replace("/srv/shop", str(tmp_path)).replace("8000", str(port))
    shutil.copy(home / "ratings.csv", tmp_path / "orders.csv")
    (tmp_path / ".venv").symlink_to(Path(sys.executable).parents[1])
    units = {
        name: dict(re.findall(r"^(\w+)=(.*)", lines, re.MULTILINE))
        for name, lines in re.findall(r"```ini\n# (\S+)\n(.*?)```", text, re.DOTALL)
    }

    def start_unit(name):
        unit = units[name]
        variables = [
            Path(unit[key]).read_text().strip().split("=") for key in unit.keys() & {"EnvironmentFile"}
        ]
        words = shlex.split(unit["ExecStart"].replace("$$", "$").replace("%%", "%"))
        return start(*words, cwd=unit["WorkingDirectory"], **dict(variables))

    def shell(script):
        return finish(start("bash", "-ec", script, cwd=tmp_path))[0]

    def served():
        return shell(f"curl -s {url}/health || true")

    train, enable, tell, night = re.findall(r"```shell\n(.*?)```", text, re.DOTALL)
    shell(train)
    assert enable.split()[-2:] == ["dglkg.service", "dglkg-update.timer"] and "dglkg-update.timer" in units
    server = start_unit("dglkg.service")
    try:
        wait_for(lambda: '"run":"first"' in served(), server)
        answer = json.loads(shell(tell).split("}", 3)[3])
        items = {row["item"] for row in answer["recommendations"] if not row["fallback"]}
        assert len(items) == 10 and not items & {"alien", "blade-runner"}
        update, roll_back = night.splitlines()
        finish(start_unit(update.split()[-1]))
        wait_for(lambda: f'"run":"{time.strftime("%Y")}' in served(), server)
        assert dglkg.Dataset.load(tmp_path / "runs/live").find(USER, ["ada", "bo"]).unknown == ["ada"]
        shell(roll_back)
        wait_for(lambda: '"run":"first"' in served(), server)
        assert json.loads(shell(tell).split("}", 3)[3])["recommendations"] == answer["recommendations"]
    finally:
        server.terminate()
    finish(server)
    assert answer["request"] in (tmp_path / "answers.jsonl").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        path = Path(page.parent, target)
        assert path.exists()
        assert not anchor or anchor in [
            title.lower().replace(" ", "-") for title in re.findall("#+ (.*)", path.read_text())
        ]


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_setting_is_described(model):
    own = ROOT / f"docs/{model}.md"
    text = (own if own.exists() else ROOT / "docs/baselines.md").read_text() + (
        ROOT / "docs/training.md"
    ).read_text()
    assert [name for name in model_spec(model).config.model_fields if f"`{name}`" not in text] == []


def test_the_python_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run python -m tests.reference"
