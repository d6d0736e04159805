"""An LSTM over a tree of prefixes, in plain torch. It is the definition, and it is what runs on a GPU."""

import torch
from torch import Tensor

from dglkg.models.kprn.prefixes import Level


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
