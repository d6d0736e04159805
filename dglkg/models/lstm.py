"""An LSTM over a tree of prefixes, whose inputs are already projected and only looked up.

Gates are in torch's order: input, forget, cell, output. `plain_lstm` is the definition, and runs on
a GPU. `fused_lstm` does each cell's look-ups and arithmetic in one pass over CPU memory.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from dglkg.models.prefixes import Level


def plain_lstm(
    by_node: Tensor, by_relation: Tensor, recurrent: Tensor, levels: list[Level], precision: torch.dtype
) -> Tensor:
    """The hidden state after each path's last step."""
    hidden = cell = by_node.new_zeros(1, len(recurrent))
    last = []
    for level in levels:
        carried = _product(hidden, recurrent, precision).index_select(0, level.parents)
        gates = by_node.index_select(0, level.nodes) + by_relation.index_select(0, level.relations) + carried
        admit, retain, candidate, emit = gates.tensor_split(4, 1)
        cell = retain.sigmoid() * cell.index_select(0, level.parents) + admit.sigmoid() * candidate.tanh()
        hidden, ended = (emit.sigmoid() * cell.tanh()).tensor_split([level.going_on])
        last.append(ended)
    return torch.cat(last)


def fused_lstm(
    by_node: Tensor, by_relation: Tensor, recurrent: Tensor, levels: list[Level], precision: torch.dtype
) -> Tensor:
    return _Fused.apply(by_node, by_relation, recurrent, levels, precision, torch.is_grad_enabled())


def _product(left: Tensor, right: Tensor, precision: torch.dtype) -> Tensor:
    return (left.to(precision) @ right.to(precision)).to(left.dtype)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        by_node: Tensor,
        by_relation: Tensor,
        recurrent: Tensor,
        levels: list[Level],
        precision: torch.dtype,
        training: bool,
    ) -> Tensor:
        width = len(recurrent)
        hidden, cell = torch.zeros(2, 1, width)
        ctx.trail, last = [], []
        for level in levels:
            hidden_before, cell_before = hidden.to(precision), cell
            carried = (hidden_before @ recurrent.to(precision)).float()
            hidden, cell = torch.empty(2, len(level.nodes), width)
            gates = torch.empty(len(level.nodes) if training else 1, 4 * width)
            _forward(*_arrays(*level[:3], by_node, by_relation, carried, cell_before, gates, cell, hidden))
            if training:
                ctx.trail.append((level, hidden_before, cell_before, gates, cell))
            hidden, ended = hidden.tensor_split([level.going_on])
            last.append(ended)
        ctx.shapes, ctx.recurrent = (
            (by_node.shape, by_relation.shape, recurrent.shape),
            recurrent.to(precision),
        )
        return torch.cat(last)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        by_node, by_relation, by_recurrent = map(torch.zeros, ctx.shapes)
        endings = upstream.contiguous().split([len(level.nodes) - level.going_on for level, *_ in ctx.trail])
        by_hidden = by_cell = upstream.new_zeros(0, upstream.shape[1])
        for (level, hidden_before, cell_before, gates, cell), ending in zip(
            ctx.trail[::-1], endings[::-1], strict=True
        ):
            by_carried, by_cell_before = (
                torch.zeros(len(hidden_before), gates.shape[1]),
                torch.zeros(hidden_before.shape),
            )
            inputs = *level[:3], gates, cell, cell_before, by_hidden, by_cell, ending
            _backward(*_arrays(*inputs, by_node, by_relation, by_carried, by_cell_before))
            by_carried = by_carried.to(hidden_before.dtype)
            by_recurrent += hidden_before.T @ by_carried
            by_hidden, by_cell = (by_carried @ ctx.recurrent.T).float(), by_cell_before
        return by_node, by_relation, by_recurrent, None, None, None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]


_kernel = numba.njit(cache=True, nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")
_HALF, _ONE, _LIMIT = np.float32(0.5), np.float32(1), np.float32(7.5)
_ABOVE = tuple(np.float32(each) for each in (13749310575, 1964187225, 64324260, 675675, 2145, 1))
_BELOW = tuple(np.float32(each) for each in (13749310575, 6547290750, 413513100, 7567560, 45045, 66))


@_kernel
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, good to 2e-6. Unlike the library's tanh, it vectorises."""
    x = _LIMIT if x > _LIMIT else -_LIMIT if x < -_LIMIT else x
    s = x * x
    above = _ABOVE[0] + s * (_ABOVE[1] + s * (_ABOVE[2] + s * (_ABOVE[3] + s * (_ABOVE[4] + s * _ABOVE[5]))))
    below = _BELOW[0] + s * (_BELOW[1] + s * (_BELOW[2] + s * (_BELOW[3] + s * (_BELOW[4] + s * _BELOW[5]))))
    return x * above / below


@_kernel
def _forward(
    parents: Any, nodes: Any, relations: Any, by_node: Any, by_relation: Any, carried: Any,
    cell_before: Any, gates: Any, cell: Any, hidden: Any,
) -> None:  # fmt: skip
    width = cell.shape[1]
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one loop serves all four gates.
    scale = np.full(4 * width, _HALF)
    scale[2 * width : 3 * width] = _ONE
    for step in range(len(nodes)):
        node, relation, parent = by_node[nodes[step]], by_relation[relations[step]], carried[parents[step]]
        gate, before = gates[min(step, len(gates) - 1)], cell_before[parents[step]]
        for k in range(4 * width):
            gate[k] = _tanh((node[k] + relation[k] + parent[k]) * scale[k]) * scale[k] + (_ONE - scale[k])
        admit, retain, candidate, emit = gate[:width], gate[width:], gate[2 * width :], gate[3 * width :]
        new_cell, new_hidden = cell[step], hidden[step]
        for k in range(width):
            new_cell[k] = retain[k] * before[k] + admit[k] * candidate[k]
        for k in range(width):
            new_hidden[k] = emit[k] * _tanh(new_cell[k])


@_kernel
def _backward(
    parents: Any, nodes: Any, relations: Any, gates: Any, cell: Any, cell_before: Any, by_hidden: Any,
    by_cell: Any, by_ending: Any, by_node: Any, by_relation: Any, by_carried: Any, by_cell_before: Any,
) -> None:  # fmt: skip
    width, going_on = cell.shape[1], len(by_hidden)
    by_gate, inner, none = (
        np.empty(4 * width, np.float32),
        np.empty(width, np.float32),
        np.zeros(width, np.float32),
    )
    by_admit, by_retain = by_gate[:width], by_gate[width:]
    by_candidate, by_emit = by_gate[2 * width :], by_gate[3 * width :]
    for step in range(len(nodes)):
        gate, new_cell, before = gates[step], cell[step], cell_before[parents[step]]
        admit, retain, candidate, emit = gate[:width], gate[width:], gate[2 * width :], gate[3 * width :]
        from_hidden = by_hidden[step] if step < going_on else by_ending[step - going_on]
        from_cell, to_cell = by_cell[step] if step < going_on else none, by_cell_before[parents[step]]
        # Short loops with few outputs each are the ones that the compiler vectorises.
        for k in range(width):
            squashed = _tanh(new_cell[k])
            inner[k] = from_cell[k] + from_hidden[k] * emit[k] * (_ONE - squashed * squashed)
            by_emit[k] = from_hidden[k] * squashed * emit[k] * (_ONE - emit[k])
        for k in range(width):
            by_admit[k] = inner[k] * candidate[k] * admit[k] * (_ONE - admit[k])
        for k in range(width):
            by_candidate[k] = inner[k] * admit[k] * (_ONE - candidate[k] * candidate[k])
        for k in range(width):
            by_retain[k] = inner[k] * before[k] * retain[k] * (_ONE - retain[k])
            to_cell[k] += inner[k] * retain[k]
        for target in (by_node[nodes[step]], by_relation[relations[step]], by_carried[parents[step]]):
            for k in range(4 * width):
                target[k] += by_gate[k]
