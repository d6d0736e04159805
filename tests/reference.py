"""Write docs/python.md from the public signatures and docstrings: `python -m tests.reference`."""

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
`help()` shows each function's types and its whole docstring.
A mistake raises `DglkgError`. To see a line for each epoch, call `logging.basicConfig(level=logging.INFO)`.
`from dglkg import dgl` imports DGL in a way that works with any torch.

Everywhere, `out` and `overwrite` follow [the rules for outputs](commands.md#outputs),
and `device` and `threads` are [as in training](training.md#settings).
"""
# The introduction describes these arguments, so no entry does.
COMMON_ARGUMENTS = {"out", "overwrite", "device", "threads"}
# An entry leaves out the arguments that have a row in a table of these pages, and links to the pages.
GUIDES = {
    "Dataset.from_tables": ["your-data.md"],
    "partition": ["partitioning.md"],
    "PathSampler": ["sampler.md"],
    "update": ["updating.md"],
    "compare": ["experiments.md"],
    "tune": ["experiments.md"],
    "Recommender.recommend": ["recommending.md", "explanations.md"],
    "serve": ["serving.md"],
}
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
    """The arguments and their defaults, without their types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    line = f"{name}{inspect.Signature(parameters)}".replace("'", '"')
    return f"```py\n{textwrap.fill(line, 110, subsequent_indent='    ')}\n```"


def tabled_arguments(guide):
    """The arguments whose flags start a row of a table on this page."""
    first_cells = re.findall(r"^\|([^|]*)", (PAGE.parent / guide).read_text(), re.MULTILINE)
    return {flag.replace("-", "_") for flag in re.findall(r"`--([\w-]+)", " ".join(first_cells))}


def prose(docstring, guides=()):
    """A docstring as Markdown, with a list of the arguments that are not described elsewhere."""
    text = re.sub(r"\n {8}", " ", docstring or "")
    for argument in COMMON_ARGUMENTS.union(*map(tabled_arguments, guides)):
        text = re.sub(rf"\n {{4}}{argument}: .*", "", text)
    links = " and ".join(f"[{guide}]({guide})" for guide in guides)
    pointer = f"For arguments that are not listed here, see {links}.\n\n" if guides else ""
    text = text.replace("Args:\n", pointer)
    text = re.sub(r"Returns:\n +", "Returns: ", text)
    text = re.sub(r"^ {4}\*{0,2}(\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"\n{3,}", "\n\n", text.replace("\n    ", "\n")).strip()


def entry(name, value, level="###"):
    blocks, guides = [f"{level} {name}"], GUIDES.get(name, ())
    if not inspect.isclass(value):
        function = getattr(value, "func", getattr(value, "fget", value))
        if inspect.isroutine(value) and not hasattr(value, "func"):
            blocks.append(signature(function, name))
        return [*blocks, prose(inspect.getdoc(function), guides)]
    if name == "PathSampler":
        blocks.append(signature(value.__init__, name))
    blocks.append(prose(inspect.cleandoc(value.__doc__), guides))
    if name in ("Explanation", "Queries"):
        blocks.append("Fields: " + ", ".join(f"`{field}`" for field in inspect.get_annotations(value)) + ".")
    own = [
        key
        for key, each in vars(value).items()
        if key[0] != "_" and (inspect.isfunction(each) or isinstance(each, property))
    ]
    for method in [] if name == "ModelConfig" else METHODS.get(name, own):
        blocks += entry(f"{name}.{method}", getattr(value, method), "####")
    return blocks


def page():
    configs = [model_spec(name).config.__name__ for name in BUILT_IN]
    assert {*configs, "DglkgError", "dgl", *sum(SECTIONS.values(), [])} == set(dglkg.__all__)
    blocks = [INTRODUCTION.strip()]
    for title, names in SECTIONS.items():
        blocks += [f"## {title}", *(block for name in names for block in entry(name, getattr(dglkg, name)))]
    blocks += [
        "## Settings",
        "Each model has a settings class, whose keyword arguments `dglkg train MODEL --help` describes:",
        ", ".join(f"`{name}`" for name in configs) + ".",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
