"""`plain_lstm` for a CPU, with each step's look-ups and arithmetic done in one pass over memory.

At the default settings on MovieLens 100K and one thread, it halves the time of a whole training step, from
0.35 to 0.18 CPU seconds.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dglkg.compiled import compiled
from dglkg.models.kprn.prefixes import Level


class Steps(NamedTuple):
    """One level's steps, as in `Level`."""

    parents: np.ndarray
    nodes: np.ndarray
    relations: np.ndarray


class Inputs(NamedTuple):
    """What a level's steps look up, or the gradients of those."""

    node_gates: np.ndarray  # [nodes, 4 × hidden]
    relation_gates: np.ndarray  # [relations, 4 × hidden]
    parent_gates: np.ndarray  # [parents, 4 × hidden]
    parent_cells: np.ndarray  # [parents, hidden]


class Saved(NamedTuple):
    """What the backward pass needs of one level."""

    steps: Steps
    parent_hidden: Tensor  # [parents, hidden], in the precision of the recurrent product
    parent_cells: np.ndarray  # [parents, hidden]
    gates: np.ndarray  # [steps, 4 × hidden], after their sigmoid or tanh
    cells: np.ndarray  # [steps, hidden]


def fused_lstm(
    node_gates: Tensor, relation_gates: Tensor, recurrent: Tensor, levels: list[Level], precision: torch.dtype
) -> Tensor:
    """The same arguments and result as `plain_lstm`."""
    return _FusedLSTM.apply(node_gates, relation_gates, recurrent, levels, precision, torch.is_grad_enabled())


class _FusedLSTM(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        node_gates: Tensor,
        relation_gates: Tensor,
        recurrent: Tensor,
        levels: list[Level],
        precision: torch.dtype,
        training: bool,
    ) -> Tensor:
        width, tables = len(recurrent), (node_gates.detach().numpy(), relation_gates.detach().numpy())
        ctx.shapes = node_gates.shape, relation_gates.shape, recurrent.shape
        ctx.recurrent, ctx.levels = recurrent.detach().to(precision), []
        hidden, cells, final_states = torch.zeros(1, width), np.zeros((1, width), np.float32), []
        for level in levels:
            steps = Steps(level.parents.numpy(), level.nodes.numpy(), level.relations.numpy())
            parent_hidden = hidden.to(precision)
            inputs = Inputs(*tables, (parent_hidden @ ctx.recurrent).float().numpy(), cells)
            hidden, cells = torch.empty(len(steps.nodes), width), torch.empty(len(steps.nodes), width).numpy()
            # Without a backward pass the gates are not kept, and one row serves every step.
            gates = torch.empty(len(steps.nodes) if training else 1, 4 * width).numpy()
            _forward(steps, inputs, gates, cells, hidden.numpy())
            if training:
                ctx.levels.append(Saved(steps, parent_hidden, inputs.parent_cells, gates, cells))
            hidden, final = hidden.tensor_split([level.continuing])
            final_states.append(final)
        return torch.cat(final_states)

    @staticmethod
    def backward(ctx: Any, d_final_states: Tensor) -> tuple[Tensor | None, ...]:
        """A name that begins with `d_` is the gradient of the loss by that value."""
        d_node_gates, d_relation_gates, d_recurrent = map(torch.zeros, ctx.shapes)
        d_unread = d_final_states.contiguous().numpy()
        d_hidden = d_cells = d_unread[:0]  # of the continuing steps, of which the last level has none
        for steps, parent_hidden, parent_cells, gates, cells in reversed(ctx.levels):
            ending = len(steps.nodes) - len(d_hidden)
            d_unread, d_final = np.split(d_unread, [len(d_unread) - ending])
            d_parent_gates = torch.zeros(len(parent_hidden), gates.shape[1])
            d_parent_cells = torch.zeros(parent_hidden.shape).numpy()
            d_inputs = Inputs(
                d_node_gates.numpy(), d_relation_gates.numpy(), d_parent_gates.numpy(), d_parent_cells
            )
            _backward(steps, gates, cells, parent_cells, Upstream(d_hidden, d_cells, d_final), d_inputs)
            d_parent_gates = d_parent_gates.to(parent_hidden.dtype)
            d_recurrent += parent_hidden.T @ d_parent_gates
            d_hidden, d_cells = (d_parent_gates @ ctx.recurrent.T).float().numpy(), d_parent_cells
        return d_node_gates, d_relation_gates, d_recurrent, None, None, None


class Upstream(NamedTuple):
    """The gradients that reach a level's steps."""

    hidden: np.ndarray  # [continuing steps, hidden], from the next level
    cells: np.ndarray  # [continuing steps, hidden], from the next level
    final: np.ndarray  # [last steps, hidden], from the paths' scores


# These options let the compiler vectorise. Constants are float32, or it would compute in float64.
_kernel = compiled(fastmath={"contract", "arcp"}, error_model="numpy")
HALF, ONE, TANH_LIMIT = np.float32(0.5), np.float32(1), np.float32(7.5)
TANH_NUMERATOR = tuple(map(np.float32, (13749310575, 1964187225, 64324260, 675675, 2145, 1)))
TANH_DENOMINATOR = tuple(map(np.float32, (13749310575, 6547290750, 413513100, 7567560, 45045, 66)))


@_kernel
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, which is within 2e-6. Unlike the library's tanh, it vectorises."""
    x = TANH_LIMIT if x > TANH_LIMIT else -TANH_LIMIT if x < -TANH_LIMIT else x
    return x * _polynomial(TANH_NUMERATOR, x * x) / _polynomial(TANH_DENOMINATOR, x * x)


@_kernel
def _polynomial(c: tuple, x: Any) -> Any:
    return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * c[5]))))


@_kernel
def _four_gates(row: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@_kernel
def _forward(steps: Steps, inputs: Inputs, gates: np.ndarray, cells: np.ndarray, hidden: np.ndarray) -> None:
    """Write each step's `gates`, `cells` and `hidden`."""
    width = cells.shape[1]
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one loop with a scale of 1/2 or 1 serves all four gates.
    scale = np.full(4 * width, HALF)
    scale[2 * width : 3 * width] = ONE
    for step in range(len(steps.nodes)):
        node, relation = inputs.node_gates[steps.nodes[step]], inputs.relation_gates[steps.relations[step]]
        parent, parent_cell = (
            inputs.parent_gates[steps.parents[step]],
            inputs.parent_cells[steps.parents[step]],
        )
        row, cell, state = gates[min(step, len(gates) - 1)], cells[step], hidden[step]
        for k in range(4 * width):
            row[k] = _tanh((node[k] + relation[k] + parent[k]) * scale[k]) * scale[k] + (ONE - scale[k])
        input_gate, forget_gate, candidate, output_gate = _four_gates(row, width)
        for k in range(width):
            cell[k] = forget_gate[k] * parent_cell[k] + input_gate[k] * candidate[k]
        for k in range(width):
            state[k] = output_gate[k] * _tanh(cell[k])


@_kernel
def _backward(
    steps: Steps,
    gates: np.ndarray,
    cells: np.ndarray,
    parent_cells: np.ndarray,
    upstream: Upstream,
    d_inputs: Inputs,
) -> None:
    """Add each step's gradients to `d_inputs`."""
    width, continuing = cells.shape[1], len(upstream.hidden)
    d_gates, d_cell, zeros = (
        np.empty(4 * width, np.float32),
        np.empty(width, np.float32),
        np.zeros(width, np.float32),
    )
    d_input, d_forget, d_candidate, d_output = _four_gates(d_gates, width)
    for step in range(len(steps.nodes)):
        parent = steps.parents[step]
        input_gate, forget_gate, candidate, output_gate = _four_gates(gates[step], width)
        cell, parent_cell, d_parent_cell = cells[step], parent_cells[parent], d_inputs.parent_cells[parent]
        d_state = upstream.hidden[step] if step < continuing else upstream.final[step - continuing]
        d_from_children = upstream.cells[step] if step < continuing else zeros
        # The compiler vectorises only short loops that have few outputs each.
        for k in range(width):
            squashed = _tanh(cell[k])
            d_cell[k] = d_from_children[k] + d_state[k] * output_gate[k] * (ONE - squashed * squashed)
            d_output[k] = d_state[k] * squashed * output_gate[k] * (ONE - output_gate[k])
        for k in range(width):
            d_input[k] = d_cell[k] * candidate[k] * input_gate[k] * (ONE - input_gate[k])
        for k in range(width):
            d_candidate[k] = d_cell[k] * input_gate[k] * (ONE - candidate[k] * candidate[k])
        for k in range(width):
            d_forget[k] = d_cell[k] * parent_cell[k] * forget_gate[k] * (ONE - forget_gate[k])
            d_parent_cell[k] += d_cell[k] * forget_gate[k]
        for total in (
            d_inputs.node_gates[steps.nodes[step]],
            d_inputs.relation_gates[steps.relations[step]],
            d_inputs.parent_gates[parent],
        ):
            for k in range(4 * width):
                total[k] += d_gates[k]
