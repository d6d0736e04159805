"""Write docs/python.md from the public signatures and docstrings: `python -m tests.reference`."""

import ast
import inspect
import re
import textwrap

import dglkg
from dglkg.registry import BUILT_IN, model_spec
from tests.support import ROOT

PAGE = ROOT / "docs/python.md"
INTRODUCTION = """# Python reference

These names, in `dglkg`, are the public API. They keep working in later releases.
Submodules are private, and so are the arrays of node numbers on a `Dataset`.
`PathLike` is a `str` or a `Path`, and `Ids` is one id or several.
`from dglkg import dgl` imports DGL in a way that works with any torch.
A mistake raises `DglkgError`. To see a line for each epoch, call `logging.basicConfig(level=logging.INFO)`.
"""
# The public methods of the classes that have others too.
METHODS = {
    "Dataset": [
        "from_tables",
        "from_folder",
        "from_dgl",
        "updated",
        "load",
        "save",
        "summary",
        "history",
        "item_facts",
    ],
    "Scorer": ["scores"],
    "Queries": [],
}
SECTIONS = {
    "Data": ["prepare", "Dataset", "heterograph", "partition", "PathSampler"],
    "Training": ["train", "update", "compare", "tune"],
    "Using a run": ["load", "Recommender", "Explanation", "serve", "evaluate_lists"],
    "Extending": ["register_model", "ModelConfig", "Scorer", "Queries", "register_aggregator"],
}


def signature(function, name):
    """The signature as the source writes it, since that keeps the names of type aliases."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    arguments = re.sub(r"(?<=\S)=(?=\S)", " = ", arguments).replace("'", '"')
    result = f" -> {ast.unparse(node.returns)}".replace("'", "") if function.__name__ != "__init__" else ""
    line = f"{name}({arguments}){result}"
    if len(line) > 110:
        each = re.sub(r", (?=\*|\w+:)", ",\n    ", arguments)
        line = f"{name}(\n    {each},\n){result}"
    return f"```py\n{line}\n```"


def prose(docstring):
    """A docstring as Markdown, with its Args and Returns sections as a list."""
    text = re.sub(r"\n {8}", " ", docstring or "")
    text = re.sub(r"Returns:\n +", "Returns: ", text.replace("Args:\n", ""))
    return re.sub(r"\n {4}", "\n", re.sub(r"^ {4}\*{0,2}(\w+): ", r"- `\1`: ", text, flags=re.MULTILINE))


def entry(name, value, level="###"):
    blocks = [f"{level} {name}"]
    if not inspect.isclass(value):
        function = getattr(value, "func", getattr(value, "fget", value))
        if inspect.isroutine(value) and not hasattr(value, "func"):
            blocks.append(signature(function, name))
        return [*blocks, prose(inspect.getdoc(function))]
    if name == "PathSampler":
        blocks.append(signature(value.__init__, name))
    blocks.append(prose(inspect.cleandoc(value.__doc__)))
    if name in ("Explanation", "Queries"):
        fields = ast.parse(inspect.getsource(value)).body[0].body
        lines = [
            f"{field.target.id}: {ast.unparse(field.annotation)}"
            for field in fields
            if isinstance(field, ast.AnnAssign)
        ]
        blocks.append("```py\n" + "\n".join(lines) + "\n```")
    own = [
        key
        for key, each in vars(value).items()
        if key[0] != "_" and (inspect.isfunction(each) or isinstance(each, property))
    ]
    for method in [] if name == "ModelConfig" else METHODS.get(name, own):
        blocks += entry(f"{name}.{method}", getattr(value, method), "####")
    return blocks


def page():
    configs = {model_spec(name).config.__name__: name for name in BUILT_IN}
    assert {*configs, "DglkgError", "dgl", *sum(SECTIONS.values(), [])} == set(dglkg.__all__)
    blocks = [INTRODUCTION.strip()]
    for title, names in SECTIONS.items():
        blocks += [f"## {title}", *(block for name in names for block in entry(name, getattr(dglkg, name)))]
    rows = [
        f"| `{name}` | `{model}` | {getattr(dglkg, name).__doc__.splitlines()[0]} |"
        for name, model in configs.items()
    ]
    blocks += [
        "## Settings",
        "Each model has a settings class. `dglkg train MODEL --help` describes its keyword arguments.",
        "\n".join(["| class | model | what it is |", "| --- | --- | --- |", *rows]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
