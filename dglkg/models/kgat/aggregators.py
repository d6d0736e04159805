"""The names of KGAT's aggregators, to which users can add their own."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dglkg.errors import DglkgError
from dglkg.registry import load_plugins

if TYPE_CHECKING:
    from torch import nn

BUILT_IN = ("bi-interaction", "gcn", "graphsage")
registered: dict[str, Callable[[int, int], "nn.Module"]] = {}


def register_aggregator(name: str, layer: Callable[[int, int], "nn.Module"]) -> None:
    """Add an aggregator, which `KGATConfig(aggregator=name)` then selects.

    A run stores only the name, so register it again before loading the run, or do so in a plugin.

    Args:
        name: Its name in the settings.
        layer: A subclass of `torch.nn.Module`, made as `layer(inputs, outputs)`. Its `forward(own, around)`
            takes the nodes' vectors and the weighted sums of their neighbours' vectors, both
            [nodes, inputs], and returns [nodes, outputs]. It must treat each row separately.
    """
    if name in BUILT_IN:
        raise DglkgError(f"KGAT has an aggregator named {name!r} already; choose another name")
    registered[name] = layer


def check_aggregator(name: str) -> str:
    if name not in BUILT_IN:
        load_plugins()
        if name not in registered:
            known = ", ".join([*BUILT_IN, *registered])
            raise DglkgError(f"there is no aggregator {name!r}; choose among {known}, or register it first")
    return name
