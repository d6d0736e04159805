"""An LSTM over the tree of the paths' shared prefixes, so that it reads no padding and no step twice.

A *step* is a node and the relation that leaves it. A path's last step has the special end relation.
`plain_lstm` is the definition, and runs on a GPU. `fused_lstm` is its faster twin for a CPU.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dglkg.compiled import compiled


class Level(NamedTuple):
    """The distinct steps at one depth. Those that continue come first, and then the last steps of paths."""

    parents: Tensor  # [steps]: the place of the step before, among the continuing steps of the level before
    nodes: Tensor  # [steps]
    relations: Tensor  # [steps]
    continuing: int  # how many steps continue


class PrefixTree(NamedTuple):
    steps: Tensor  # [3, all steps]: the levels' parents, nodes and relations, in one tensor for one transfer
    sizes: list[tuple[int, int]]  # for each level, how many steps continue and how many end
    ends: Tensor  # [paths]: each path's place among the last steps of all levels

    @classmethod
    def of(cls, nodes: np.ndarray, relations: np.ndarray, end_relation: int) -> "PrefixTree":
        """The tree of paths that have these [paths, hops + 1] nodes and [paths, hops] relations.

        Both are padded with -1.
        """
        nodes_by_depth, relations_by_depth = nodes.T, [*relations.T, np.full(len(nodes), -1)]
        n_nodes, n_relations = nodes.max(initial=0) + 1, relations.max(initial=0) + 1
        levels, sizes, ended = [], [], []
        # The paths that reach this depth, and for each the place of its step in the level before.
        paths, parents = np.arange(len(nodes)), np.zeros(len(nodes), np.int64)
        for level_nodes, level_relations in zip(nodes_by_depth, relations_by_depth, strict=True):
            steps = np.stack([parents, level_nodes[paths], level_relations[paths]])
            continues = steps[2] >= 0
            onward, last = steps.compress(continues, 1), steps.compress(~continues, 1)
            last[2] = end_relation
            parents, distinct = pd.factorize((onward[0] * n_nodes + onward[1]) * n_relations + onward[2])
            examples = np.empty(len(distinct), np.int64)
            examples[parents] = np.arange(len(parents))
            levels += [onward.take(examples, 1), last]
            sizes.append((len(distinct), last.shape[1]))
            ended.append(paths.compress(~continues))
            paths = paths.compress(continues)

        ends = np.empty(len(nodes), np.int64)
        ends[np.concatenate(ended)] = np.arange(len(nodes))
        return cls(torch.from_numpy(np.concatenate(levels, 1)), sizes, torch.from_numpy(ends))

    @property
    def levels(self) -> list[Level]:
        pieces = self.steps.split([continuing + ending for continuing, ending in self.sizes], 1)
        return [
            Level(parents, nodes, relations, continuing)
            for (parents, nodes, relations), (continuing, _) in zip(pieces, self.sizes, strict=True)
        ]

    def to(self, device: torch.device) -> "PrefixTree":
        steps, ends = (tensor.to(device, non_blocking=True) for tensor in (self.steps, self.ends))
        return PrefixTree(steps, self.sizes, ends)


def plain_lstm(
    node_gates: Tensor, relation_gates: Tensor, recurrent: Tensor, levels: list[Level], precision: torch.dtype
) -> Tensor:
    """The hidden state after each path's last step, as [paths, hidden], in the order of the levels.

    The four gates are in torch's order: input, forget, candidate, output.

    Args:
        node_gates: [nodes, 4 × hidden]: what each node adds to the gates.
        relation_gates: [relations, 4 × hidden]: the same for each relation, with the bias.
        recurrent: [hidden, 4 × hidden].
        levels: The steps at each depth.
        precision: The type in which the recurrent product is taken.
    """
    hidden = cell = node_gates.new_zeros(1, len(recurrent))
    recurrent, final_states = recurrent.to(precision), []
    for level in levels:
        parent_gates = (hidden.to(precision) @ recurrent).to(node_gates.dtype)
        gates = (
            node_gates.index_select(0, level.nodes)
            + relation_gates.index_select(0, level.relations)
            + parent_gates.index_select(0, level.parents)
        )
        input_gate, forget_gate, candidate, output_gate = gates.tensor_split(4, 1)
        remembered = forget_gate.sigmoid() * cell.index_select(0, level.parents)
        cell = remembered + input_gate.sigmoid() * candidate.tanh()
        hidden, final = (output_gate.sigmoid() * cell.tanh()).tensor_split([level.continuing])
        final_states.append(final)
    return torch.cat(final_states)


def fused_lstm(
    node_gates: Tensor, relation_gates: Tensor, recurrent: Tensor, levels: list[Level], precision: torch.dtype
) -> Tensor:
    """`plain_lstm`, with each step's look-ups and arithmetic done in one pass over memory.

    At the default settings on MovieLens 100K and one thread, it halves the time of a whole training step.
    """
    return _FusedLSTM.apply(node_gates, relation_gates, recurrent, levels, precision, torch.is_grad_enabled())


class Steps(NamedTuple):
    """One level's steps, as in `Level`, with what the forward pass keeps for the backward pass."""

    parents: np.ndarray
    nodes: np.ndarray
    relations: np.ndarray
    parent_cells: np.ndarray  # [parents, hidden]
    gates: np.ndarray  # [steps, 4 × hidden], after their sigmoid or tanh
    cells: np.ndarray  # [steps, hidden]


class GateTerms(NamedTuple):
    """The three rows that add up to a step's gates, or their gradients. Each is 4 × hidden wide."""

    nodes: np.ndarray
    relations: np.ndarray
    parents: np.ndarray


class Upstream(NamedTuple):
    """The gradients that reach a level's steps."""

    hidden: np.ndarray  # [continuing steps, hidden], from the next level
    cells: np.ndarray  # [continuing steps, hidden], from the next level
    final: np.ndarray  # [last steps, hidden], from the paths' scores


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
            size, parent_hidden = len(level.nodes), hidden.to(precision)
            terms = GateTerms(*tables, (parent_hidden @ ctx.recurrent).float().numpy())
            parent_cells, cells, hidden = cells, torch.empty(size, width).numpy(), torch.empty(size, width)
            # Without a backward pass the gates are not kept, and one row serves every step.
            gates = torch.empty(size if training else 1, 4 * width).numpy()
            places = level.parents.numpy(), level.nodes.numpy(), level.relations.numpy()
            steps = Steps(*places, parent_cells, gates, cells)
            _forward(steps, terms, hidden.numpy())
            if training:
                ctx.levels.append((steps, parent_hidden))
            hidden, final = hidden.tensor_split([level.continuing])
            final_states.append(final)
        return torch.cat(final_states)

    @staticmethod
    def backward(ctx: Any, d_final_states: Tensor) -> tuple[Tensor | None, ...]:
        """A name that begins with `d_` is the gradient of the loss by that value."""
        d_node_gates, d_relation_gates, d_recurrent = map(torch.zeros, ctx.shapes)
        d_unread = d_final_states.contiguous().numpy()
        d_hidden = d_cells = d_unread[:0]  # of the continuing steps, of which the last level has none
        for steps, parent_hidden in reversed(ctx.levels):
            ending = len(steps.nodes) - len(d_hidden)
            d_unread, d_final = np.split(d_unread, [len(d_unread) - ending])
            d_parent_gates = torch.zeros(len(parent_hidden), steps.gates.shape[1])
            d_parent_cells = torch.zeros(parent_hidden.shape).numpy()
            d_terms = GateTerms(d_node_gates.numpy(), d_relation_gates.numpy(), d_parent_gates.numpy())
            _backward(steps, Upstream(d_hidden, d_cells, d_final), d_terms, d_parent_cells)
            d_parent_gates = d_parent_gates.to(parent_hidden.dtype)
            d_recurrent += parent_hidden.T @ d_parent_gates
            d_hidden, d_cells = (d_parent_gates @ ctx.recurrent.T).float().numpy(), d_parent_cells
        return d_node_gates, d_relation_gates, d_recurrent, None, None, None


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
def _forward(steps: Steps, terms: GateTerms, hidden: np.ndarray) -> None:
    """Write each step's gates and cell to `steps`, and its state to `hidden`."""
    width = hidden.shape[1]
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one loop with a scale of 1/2 or 1 serves all four gates.
    scale = np.full(4 * width, HALF)
    scale[2 * width : 3 * width] = ONE
    for step in range(len(steps.nodes)):
        node, relation = terms.nodes[steps.nodes[step]], terms.relations[steps.relations[step]]
        parent, parent_cell = terms.parents[steps.parents[step]], steps.parent_cells[steps.parents[step]]
        row, cell, state = steps.gates[min(step, len(steps.gates) - 1)], steps.cells[step], hidden[step]
        for k in range(4 * width):
            row[k] = _tanh((node[k] + relation[k] + parent[k]) * scale[k]) * scale[k] + (ONE - scale[k])
        input_gate, forget_gate, candidate, output_gate = _four_gates(row, width)
        for k in range(width):
            cell[k] = forget_gate[k] * parent_cell[k] + input_gate[k] * candidate[k]
        for k in range(width):
            state[k] = output_gate[k] * _tanh(cell[k])


@_kernel
def _backward(steps: Steps, upstream: Upstream, d_terms: GateTerms, d_parent_cells: np.ndarray) -> None:
    """Add each step's gradients to `d_terms` and `d_parent_cells`."""
    width, continuing = steps.cells.shape[1], len(upstream.hidden)
    d_gates, d_cell = np.empty(4 * width, np.float32), np.empty(width, np.float32)
    zeros = np.zeros(width, np.float32)
    d_input, d_forget, d_candidate, d_output = _four_gates(d_gates, width)
    for step in range(len(steps.nodes)):
        parent = steps.parents[step]
        input_gate, forget_gate, candidate, output_gate = _four_gates(steps.gates[step], width)
        cell = steps.cells[step]
        parent_cell, d_parent_cell = steps.parent_cells[parent], d_parent_cells[parent]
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
        d_node, d_relation = d_terms.nodes[steps.nodes[step]], d_terms.relations[steps.relations[step]]
        for total in (d_node, d_relation, d_terms.parents[parent]):
            for k in range(4 * width):
                total[k] += d_gates[k]
