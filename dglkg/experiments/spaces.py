"""Search spaces: read and check them, draw from them, and write the chosen settings as TOML."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dglkg.config import ModelConfig, Range, SearchSpace, read_toml
from dglkg.errors import DglkgError, option
from dglkg.storage import PathLike

if TYPE_CHECKING:
    from optuna import Trial


def search_space(
    settings_class: type[ModelConfig], fixed: dict[str, Any], space: Mapping[str, Any] | PathLike | None
) -> SearchSpace:
    """The space that was given, or else the model's own without the settings that are fixed."""
    if space is None:
        space = {name: values for name, values in settings_class.search_space.items() if name not in fixed}
    elif not isinstance(space, Mapping):
        space = read_toml(space)
    if not space:
        raise DglkgError(f"there is no setting of {settings_class.model} to tune; give a {option('space')}")
    checked = {name: _dimension(name, values) for name, values in space.items()}
    for name, values in checked.items():
        if name in fixed:
            raise DglkgError(f"{name} is given a value and is also in the search space; drop one of them")
        # Making the settings refuses an unknown name or an illegal value.
        ends: Sequence[Any] = values[:2] if isinstance(values, Range) else values
        legal = [settings_class(**fixed | {name: value}).model_dump(mode="json")[name] for value in ends]
        checked[name] = values if isinstance(values, Range) else legal
    return checked


def _dimension(name: str, values: Any) -> Range | list[Any]:
    if isinstance(values, Mapping) and {"low", "high"} <= values.keys() <= set(Range._fields):
        values = Range(**values)
    if isinstance(values, Range):
        low, high, log = values
        is_numeric = all(type(end) in (int, float) for end in (low, high)) and isinstance(log, bool)
        if is_numeric and low <= high and (low > 0 or not log):
            return values
    elif isinstance(values, list | tuple) and values:
        return list(values)
    raise DglkgError(
        f"the search space of {name} must be a list of choices, or a range such as "
        "{low = 0.001, high = 0.1, log = true}, with low at most high, and above 0 if log is true"
    )


def draw(trial: "Trial", space: SearchSpace) -> dict[str, Any]:
    """The trial's value for each setting in the space."""
    drawn: dict[str, Any] = {}
    for name, values in space.items():
        if not isinstance(values, Range):
            # Optuna stores only plain choices, and some of ours are lists, such as KGAT's layers.
            drawn[name] = json.loads(trial.suggest_categorical(name, list(map(json.dumps, values))))
        elif isinstance(values.low, int) and isinstance(values.high, int):
            drawn[name] = trial.suggest_int(name, values.low, values.high, log=values.log)
        else:
            value = float(f"{trial.suggest_float(name, values.low, values.high, log=values.log):.3g}")
            drawn[name] = min(max(value, values.low), values.high)
    return drawn


def as_toml(settings: Mapping[str, Any]) -> str:
    """A `--config` file. TOML has no None, so such a setting is left to its default."""
    return "".join(
        f"{name} = {_toml_value(value)}\n" for name, value in settings.items() if value is not None
    )


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        entries = (f"{_toml_value(key)} = {_toml_value(each)}" for key, each in value.items())
        return "{" + ", ".join(entries) + "}"
    return json.dumps(value, ensure_ascii=False)
