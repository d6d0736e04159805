"""Settings. A recipe is a named set of defaults, and any of them can be overridden."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dglkg.errors import DglkgError

MAX_HOPS = 6
MAX_PER_PAIR = 10_000
MAX_WALKS = 4_096

Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=1, le=8_192)]
Rate = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise DglkgError("; ".join(map(self._describe, error.errors()))) from None

    @classmethod
    def _describe(cls, problem: Any) -> str:
        name = str(problem["loc"][0])
        if problem["type"] != "extra_forbidden":
            return f"setting {name} = {problem['input']!r}: {problem['msg'].lower()}"
        close = difflib.get_close_matches(name, cls.model_fields, n=1)
        mend = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(cls.model_fields)}"
        return f"unknown setting {name!r}; {mend}"


class PathSettings(Settings):
    max_hops: Annotated[int, Field(ge=2, le=MAX_HOPS)] = 5
    per_pair: Annotated[int, Field(ge=1, le=MAX_PER_PAIR)] = 16
    walks: Annotated[int, Field(ge=1, le=MAX_WALKS)] = 128
    max_degree: Count | None = None
    patterns: tuple[str, ...] = ()
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


class TrainSettings(Settings):
    """What both models share. The defaults on the fields are the `tuned` recipe."""

    model: ClassVar[str]
    paper: ClassVar[dict[str, Any]]
    # These say how long and where a run trains, not what it learns, so a resume may change them.
    circumstances: ClassVar = frozenset(
        {"epochs", "max_steps", "patience", "device", "threads", "debug", "kernel", "precision"}
    )

    recipe: Literal["tuned", "paper"] = "tuned"
    epochs: Count = 100
    max_steps: Count | None = None
    patience: Count = 8
    valid_size: Count = 5_000
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 0.98
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Count | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    debug: bool = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**(self.paper if settings.get("recipe") == "paper" else {}), **settings})

    def decay(self, epoch: int) -> float:
        """The factor on every learning rate. It ignores `epochs`, so that a run can be extended."""
        return self.lr_decay ** (epoch - 1)


class KGATConfig(TrainSettings):
    """Settings for KGAT; docs/kgat.md describes each."""

    model = "kgat"
    paper = {
        "epochs": 1_000,
        "patience": 50,
        "lr_decay": 1.0,
        "start": "xavier",
        "cosine": False,
        "layer_weight": 1.0,
        "loss": "bpr",
        "batch_size": 1_024,
        "lr": 1e-4,
        "layer_lr": 1e-4,
        "l2": 1e-5,
        "graph_batch_size": 2_048,
        "graph_batches": 0,
        "graph_lr": 1e-4,
        "edge_dropout": 0.0,
        "cold_share": 0.0,
    }

    dim: Width = 64
    relation_dim: Width = 64
    layers: tuple[Width, ...] = (64, 32, 16)
    aggregator: Literal["bi-interaction", "gcn", "graphsage"] = "bi-interaction"
    attention: bool = True
    graph_loss: bool = True
    cosine: bool = True
    layer_weight: Rate = 0.3
    kernel: Literal["auto", "dgl", "torch"] = "auto"

    start: Literal["svd", "xavier"] = "svd"
    warm_start: bool = False
    warm_epochs: Count = 20

    loss: Literal["softmax", "bpr"] = "softmax"
    negatives: Count = 1_024
    negative_pool: Count = 32_768
    temperature: Rate | None = None
    batches: Count = 8
    batch_size: Count | None = None
    lr: Rate | None = None
    layer_lr: Rate = 1e-3
    l2: Weight = 0.0

    graph_batch_size: Count = 8_192
    graph_batches: Annotated[int, Field(ge=0)] = 3
    graph_lr: Rate = 1e-3
    graph_l2: Weight = 1e-5

    dropout: Share = 0.1
    edge_dropout: Share = 0.5
    cold_share: Share | None = None

    def __init__(self, **settings: Any) -> None:
        # Whoever asks for a number of batches does not want the recipe's batch size.
        super().__init__(**({"batch_size": None} if "batches" in settings else {}) | settings)


class KPRNConfig(TrainSettings, PathSettings):
    """Settings for KPRN and its paths; docs/kprn.md describes each."""

    model = "kprn"
    paper = {
        "dim": 64,
        "type_dim": 32,
        "relation_dim": 32,
        "hidden": 256,
        "scorer_dim": 128,
        "start": "xavier",
        "path_weights": False,
        "affinity": False,
        "walk_counts": False,
        "per_pair": 16,
        "degrees": False,
        "shrinkage": 0.0,
        "loss": "bce",
        "hold_out": 0.0,
        "epoch_size": None,
        "cold_share": 0.0,
        "lr": 2e-3,
        "entity_lr": 2e-3,
        "lr_decay": 1.0,
        "l2": 1e-5,
    }

    dim: Width = 32
    type_dim: Width = 8
    relation_dim: Width = 16
    hidden: Width = 64
    scorer_dim: Width = 32
    relations: bool = True
    pooling: Literal["weighted", "mean"] = "weighted"
    gamma: Rate = 1.0
    path_weights: bool = True
    affinity: bool = True
    walk_counts: bool = True
    degrees: bool = True
    shrinkage: Weight = 30.0

    start: Literal["svd", "xavier"] = "svd"
    init: Path | None = None

    loss: Literal["softmax", "bce"] = "softmax"
    negatives: Count = 4
    hold_out: Share = 0.2
    cold_share: Share | None = None
    epoch_size: Count | None = 40_000
    batch_size: Count = 256
    lr: Rate = 3e-3
    entity_lr: Rate = 3e-3
    l2: Weight = 1e-6
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 0.9
    valid_size: Count = 1_000
    patience: Count = 3
    epochs: Count = 30
    per_pair: Annotated[int, Field(ge=1, le=MAX_PER_PAIR)] = 10

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.cold_share and not self.hold_out:
            raise DglkgError("cold_share needs a hold_out above 0")
        if self.walk_counts and not self.hold_out:
            raise DglkgError(
                "with hold_out = 0 a target would count its own edge; set walk_counts = false too"
            )


Config = KGATConfig | KPRNConfig
CONFIGS: dict[str, type[KGATConfig] | type[KPRNConfig]] = {"kgat": KGATConfig, "kprn": KPRNConfig}


def read_config(model: str, file: Path | None, flags: dict[str, Any]) -> Config:
    """The recipe, then the TOML file, then the flags that were given."""
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
        return CONFIGS[model](**settings | flags)
    except UnicodeDecodeError:
        raise DglkgError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, DglkgError) as error:
        raise DglkgError(f"with {file}: {error}" if file else str(error)) from None
