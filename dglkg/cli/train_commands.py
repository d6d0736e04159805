"""`update`, and `train MODEL`, which has a subcommand for each registered model."""

import inspect
import tomllib
from collections.abc import MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup
from typer.main import get_command

import dglkg
from dglkg.arguments import passed_on
from dglkg.cli.console import emit
from dglkg.cli.options import Device, Json, Overwrite

if TYPE_CHECKING:
    from dglkg.config import ModelConfig

Data = Annotated[Path, Argument(help="A DATA or PARTS folder.")]
Out = Annotated[Path, Option(help="The RUN folder to write.")]
File = Annotated[Path | None, Option("--config", help="A TOML file of settings.")]
Set = Annotated[list[str] | None, Option("--set", help="Any setting. Repeatable.", metavar="NAME=VALUE")]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out, or start it if there is none.")]


class ModelCommands(TyperGroup):
    """Makes the subcommands only when they are asked for, so that other commands import no model."""

    @property
    def commands(self) -> MutableMapping[str, Any]:
        return {name: self.get_command(None, name) for name in self.list_commands(None)}

    @commands.setter
    def commands(self, _: Any) -> None:
        """The base class assigns the commands that were declared, and here there are none."""

    def list_commands(self, ctx: Any) -> list[str]:
        from dglkg.registry import model_names

        return model_names()

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        from dglkg.registry import model_spec

        return _command(model_spec(cmd_name).config)


app = Typer(cls=ModelCommands, help="Train a model, alone or under torchrun.", no_args_is_help=True)


def _command(settings_class: type["ModelConfig"]) -> Any:
    def train(
        data: Data,
        out: Out,
        file: File = None,
        assignments: Set = None,
        resume: Resume = False,
        overwrite: Overwrite = False,
        as_json: Json = False,
        **flags: Any,
    ) -> None:
        from dglkg.config import read_config

        settings = dict(map(parse_assignment, assignments or [])) | given(**flags)
        config = read_config(settings_class, file, settings)
        emit(dglkg.train(config, data, out, resume=resume, overwrite=overwrite), as_json)

    # Typer reads a command's options from its signature, so the model's flags take the place of **flags.
    *common, _ = inspect.signature(train).parameters.values()
    own = [_flag(settings_class, name) for name in settings_class.flags]
    vars(train)["__signature__"] = inspect.Signature([*common, *own])
    train.__annotations__ |= {flag.name: flag.annotation for flag in own}

    single = Typer(add_completion=False, rich_markup_mode=None)
    summary = (settings_class.__doc__ or "").partition("\n")[0]
    single.command(settings_class.model, help=summary, epilog=_other_settings(settings_class))(train)
    return get_command(single)


def _flag(settings_class: type["ModelConfig"], name: str) -> inspect.Parameter:
    field = settings_class.model_fields[name]
    kind = _value_type(field.annotation)
    option = Option("--" + name.replace("_", "-"), help=field.description)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def _value_type(annotation: Any) -> Any:
    """The plain type inside an annotation such as `Count | None`. The settings class checks the rest."""
    if annotation in (bool, int, float, Path):
        return annotation
    return _value_type(inner[0]) if (inner := get_args(annotation)) else str


def _other_settings(settings_class: type["ModelConfig"]) -> str:
    lines = [
        f"  {name} = {field.default}\n      {field.description or ''}"
        for name, field in settings_class.model_fields.items()
        if name not in settings_class.flags
    ]
    # The backspace stops Click from wrapping the lines again.
    return "\b\nSettings for --set and --config, with their defaults:\n" + "\n".join(lines)


def given(**flags: Any) -> dict[str, Any]:
    """The flags that were given. Any other is None, and leaves the value of the recipe or of the file."""
    return {name: value for name, value in flags.items() if value is not None}


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """NAME=VALUE, with the value as in TOML, except that a word needs no quotes."""
    name, _, text = (part.strip() for part in assignment.partition("="))
    try:
        return name, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return name, text


def update(
    run: Annotated[Path, Argument(help="The RUN folder to start from. It is never changed.")],
    out: Annotated[Path, Option(help="The RUN folder to write.")],
    interactions: Annotated[list[Path] | None, Option(help="New interactions. Repeatable.")] = None,
    items: Annotated[
        list[Path] | None, Option(help="New items, or new values of known ones. Repeatable.")
    ] = None,
    triples: Annotated[list[Path] | None, Option(help="New facts. Repeatable.")] = None,
    users: Annotated[list[Path] | None, Option(help="New facts about users. Repeatable.")] = None,
    friends: Annotated[list[Path] | None, Option(help="New pairs of friends. Repeatable.")] = None,
    vectors: Annotated[list[Path] | None, Option(help="New vectors of items. Repeatable.")] = None,
    forget_users: Annotated[Path | None, Option(help="A list of users to remove.")] = None,
    retire_items: Annotated[Path | None, Option(help="A list of items never to list again.")] = None,
    journal: Annotated[Path | None, Option(help="A server's journal, to learn what is new in it.")] = None,
    publish: Annotated[
        Path | None, Option(help="A link to point at the new run, unless it is worse.", metavar="LINK")
    ] = None,
    fold_in: Annotated[bool, Option("--fold-in", help="Also learn from the held-out splits.")] = False,
    epochs: Annotated[int | None, Option(help="The most epochs. The default is a few.")] = None,
    device: Device = "auto",
    threads: Annotated[int | None, Option(help="Threads for each process.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an update that was interrupted.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Add new interactions, items and facts to a run, with a brief training.

    The exit status is 3 if the new run was written, but not published.
    """
    result = dglkg.update(**passed_on(locals()))
    emit(result, as_json)
    if publish and not result["published"]:
        raise Exit(3)
