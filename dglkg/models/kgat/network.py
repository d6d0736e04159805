"""KGAT's network, over blocks. Vectors are rows, so W e is written `e @ W`. docs/kgat.md has the formulas.

A node's vector comes from `first_layer`, then from each `later_layer`, and `joined` puts those side by side.
A user who is computed from their history then comes from `users`, given the vectors of their items.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from dglkg.data.numbering import LIKED_BY
from dglkg.graph.blocks import Block
from dglkg.graph.kernels import shares_by_head, with_first
from dglkg.graph.lengths import concatenate_scaled
from dglkg.graph.randomness import derive_seed, generator, uniform_of
from dglkg.models.kgat.graph import HAS_FACTS, INTERACTIONS, LOG_FACT_DEGREE, Sizes
from dglkg.models.kgat.sampling import AGES, Histories, Subgraph, first_of_place
from dglkg.models.kgat.settings import BUILT_IN, KGATConfig, check_aggregator, registered

SLOPE = 0.2  # of the leaky ReLU
# Scalar weights are stored divided by this, which makes Adam move them that many times as fast as the layers.
SCALAR_GAIN = 30.0
STARTING_POWER = -0.5  # Attention starts by preferring rare facts and recent likes.
HALF_WEIGHT_HISTORY = 3  # With this many interactions, a node's own row counts half.
KEY_DIM = 32
AGGREGATOR_GAIN = 0.35  # It slows the aggregator's share of a user's vector, which starts at 0.
EDGES_AT_ONCE = 2**18


class Noise(NamedTuple):
    """The randomness of a training step."""

    dropout: torch.Generator
    cold_seed: int  # decides whose interactions are hidden, in the same way on all ranks


class Aggregator(nn.Module):
    """Combines a node's vector with the sum over its neighbourhood."""

    def __init__(self, kind: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.kind = kind
        self.w1 = nn.Parameter(torch.empty(2 * inputs if kind == "graphsage" else inputs, outputs))
        self.w2 = nn.Parameter(torch.empty(inputs, outputs)) if kind == "bi-interaction" else None

    def forward(self, own: Tensor, around: Tensor) -> Tensor:
        """Two tensors of [nodes, inputs] give one of [nodes, outputs]."""
        joined = torch.cat([own, around], 1) if self.kind == "graphsage" else own + around
        output = leaky_relu(joined @ self.w1.to(own.dtype), SLOPE, inplace=True)
        if self.w2 is None:
            return output
        return output + leaky_relu((own * around) @ self.w2.to(own.dtype), SLOPE, inplace=True)


class OwnAggregator(nn.Module):
    """A user's aggregator, which always computes in the type of its weights."""

    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer = registered[check_aggregator(name)](inputs, outputs)

    def forward(self, own: Tensor, around: Tensor) -> Tensor:
        return self.layer(own.float(), around.float()).to(own.dtype)


@torch.no_grad()
def make_aggregators(config: KGATConfig, sizes: Sequence[tuple[int, int]]) -> nn.ModuleList:
    """Their starting weights follow from the seed, and so agree on all ranks."""
    if config.aggregator not in BUILT_IN:
        with torch.random.fork_rng(devices=[]):  # torch's own layers draw from the global generator.
            torch.default_generator.manual_seed(derive_seed(config.seed, "layers"))
            return nn.ModuleList(OwnAggregator(config.aggregator, *size) for size in sizes)
    layers = nn.ModuleList(Aggregator(config.aggregator, *size) for size in sizes)
    random = generator(config.seed, "layers")
    for name, weight in layers.named_parameters():
        if config.start == "svd":  # An orthogonal layer keeps the angles that the SVD found.
            nn.init.orthogonal_(weight, 1.0 if name.endswith("w1") else 0.1, random)
        else:
            nn.init.xavier_uniform_(weight, generator=random)
    return layers


def dropout(vectors: Tensor, rate: float | None, noise: Noise | None) -> Tensor:
    if noise is None or not rate:
        return vectors
    return vectors * torch.empty_like(vectors).bernoulli_(1 - rate, generator=noise.dropout).div_(1 - rate)


class HistoryAttention(nn.Module):
    """Computes users from the vectors of the items that they like."""

    def __init__(self, config: KGATConfig, n_kinds: int) -> None:
        super().__init__()
        self.config, width, random = config, config.width, generator(config.seed, "history")
        self.salience = nn.Parameter(torch.zeros(width))
        self.centre = nn.Parameter(torch.zeros(width))
        self.from_history = nn.Parameter(torch.zeros(width, width))
        self.aggregator = make_aggregators(config, [(width, width)])[0]
        self.from_aggregator = nn.Parameter(torch.zeros(width, width))
        self.scalars = nn.ParameterDict({"weight_power": torch.full((1,), 1 / SCALAR_GAIN)})
        if config.follows_order:
            places = STARTING_POWER * torch.from_numpy(first_of_place()).float().log1p()
            self.scalars["places"], self.scalars["ages"] = places / SCALAR_GAIN, torch.zeros(AGES)
            self.scalars["kinds"] = torch.zeros(n_kinds + 1)  # The last is for a like of no known kind.
            self.query = nn.Parameter(torch.randn(width, KEY_DIM, generator=random) / math.sqrt(KEY_DIM))
            self.key = nn.Parameter(torch.randn(width, KEY_DIM, generator=random) / math.sqrt(KEY_DIM))
            self.from_latest = nn.Parameter(torch.zeros(width, width))

    def attention(self, histories: Histories, items: Tensor) -> tuple[Tensor, Tensor | None]:
        """The weight of each like, and each head's mean of its latest items if the order counts."""
        block, data, scalars, latest = histories.likes, histories.likes.data, self.scalars, None
        if not self.config.attention:
            return block.kernel.softmax(items.new_zeros(len(block.tails))), None
        logits = (items @ (SCALAR_GAIN * self.salience)).index_select(0, block.tails)
        if "log_weights" in data:
            logits = logits + SCALAR_GAIN * scalars["weight_power"] * data["log_weights"]
        if "kinds" in data:
            logits = logits + (SCALAR_GAIN * scalars["kinds"].roll(1)).index_select(0, data["kinds"])
        if histories.latest:
            kernel = histories.latest.kernel
            equal_shares = kernel.softmax(items.new_zeros(len(kernel.tails)))
            latest = kernel.weighted(equal_shares)(items, None)
            priors = SCALAR_GAIN * (scalars["places"][:, None] + scalars["ages"]).flatten()
            matches = block.kernel.dots(items @ self.key, latest @ self.query)
            logits = logits + priors.index_select(0, data["whens"]) + matches
        return block.kernel.softmax(logits), latest

    def forward(self, histories: Histories, items: Tensor) -> Tensor:
        """[heads, width], before it is scaled. A head with no likes gets zeros."""
        attention, latest = self.attention(histories, items)
        around = histories.likes.kernel.weighted(attention)(items, None)
        has_likes = histories.likes.degrees[:, None] > 0
        centred = torch.addcmul(around, has_likes, self.centre, value=-1)
        vectors = torch.addmm(centred, centred, self.from_history)
        # An aggregator expects coordinates of about 1.
        scale = math.sqrt(self.config.width)
        around = concatenate_scaled([scale], [centred])
        if latest is not None:
            vectors = vectors.addmm(latest, self.from_latest)
        hidden = self.aggregator(around if latest is None else scale * latest, around) * has_likes
        return vectors.addmm(hidden, self.from_aggregator, alpha=AGGREGATOR_GAIN / scale)


class KGAT(nn.Module):
    """Holds the rows of one rank's nodes, and the weights that all ranks share."""

    def __init__(self, config: KGATConfig, sizes: Sizes, n_rows: int) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        self.precision = torch.float32  # of the later layers; weights and outputs stay float32
        self.entities = nn.Parameter(torch.empty(n_rows, config.dim))
        if config.has_transr:
            self.relations = nn.Parameter(torch.empty(sizes.relations, config.relation_dim))
            self.projections = nn.Parameter(torch.empty(sizes.relations, config.dim, config.relation_dim))
        if sizes.features:
            self.from_features = nn.Parameter(torch.empty(sizes.features, config.dim))
        self.layers = make_aggregators(config, list(pairwise((config.dim, *config.layers))))
        self.scalars = nn.ParameterDict()
        if config.fact_weight:
            self.scalars["relation_priors"] = torch.zeros(sizes.relations)
            self.scalars["degree_powers"] = torch.full((sizes.relations,), STARTING_POWER / SCALAR_GAIN)
        if config.popularity:
            self.scalars["popularity"] = torch.zeros(1)
        if config.history:
            self.history = HistoryAttention(config, sizes.kinds)
            self.fact_salience = nn.Parameter(torch.zeros(config.dim))
            # Adagrad's state is kept with the weights, since an update needs it as much as a resume does.
            self.adagrad = nn.Module()
            self.adagrad.register_buffer("entities", torch.zeros(n_rows))

    def forward(
        self,
        subgraph: Subgraph,
        rows: Tensor,
        transr: Sequence[Tensor | None],
        picked: Tensor | None = None,
        noise: Noise | None = None,
    ) -> Tensor:
        """The vectors of the last block's heads, or of those that are `picked`, as [nodes, width].

        Args:
            rows: Those of `subgraph.numbers`.
            transr: What `transr_logits` gave for the facts, and for each later layer.
        """
        outputs = [self.first_layer(subgraph.facts, rows, transr[0], noise)]
        for depth, (block, logits) in enumerate(zip(subgraph.layers, transr[1:], strict=True)):
            is_last = depth == len(subgraph.layers) - 1
            outputs[-1:] = self.later_layer(
                depth, block, outputs[-1], logits, picked if is_last else None, noise
            )
        if picked is None:
            return self.joined([*(output[: len(outputs[-1])] for output in outputs[:-1]), outputs[-1]])
        done = 2 * bool(subgraph.layers)  # The last layer has picked both its input and its output.
        waiting = len(outputs) - done
        return self.joined(
            [*(output.index_select(0, picked) for output in outputs[:waiting]), *outputs[waiting:]]
        )

    def fact_attention(self, block: Block, rows: Tensor, transr: Tensor | None) -> Tensor:
        """α for each fact. `rows` are those of the block's tails."""
        data, logits = block.data, rows.new_zeros(len(block.tails)) if transr is None else transr
        if self.config.attention:
            priors, powers = (
                self.scalars[name].index_select(0, data["relations"])
                for name in ("relation_priors", "degree_powers")
            )
            learned = priors + powers * data["traits"][:, LOG_FACT_DEGREE].index_select(0, block.tails)
            if self.config.history:
                learned = learned + (rows.detach() @ self.fact_salience).index_select(0, block.tails)
            logits = logits + SCALAR_GAIN * learned
        return block.kernel.softmax(logits)

    def first_layer(
        self, block: Block, rows: Tensor, transr: Tensor | None, noise: Noise | None = None
    ) -> Tensor:
        """Layer 0 of the block's heads: their own rows, their facts' rows, and any vectors of their own."""
        config, data, vectors = self.config, block.data, rows[: block.n_heads]
        if config.fact_weight:
            numbers, counts = data["numbers"][: block.n_heads], data["traits"][: block.n_heads, INTERACTIONS]
            is_user = numbers < self.sizes.users
            own_weights = torch.where(numbers < self.sizes.scored, counts / (counts + HALF_WEIGHT_HISTORY), 1)
            own_weights = own_weights.masked_fill(self.hidden(block, block.n_heads, noise), 0)
            if config.history:
                own_weights = own_weights.masked_fill(is_user, 0)
            # A user's history says far more than their friends or their town, so those fade as it grows.
            scales = config.fact_weight * torch.where(is_user, (1 - own_weights).square(), 1)
            if "coverage" in data:
                scales = scales * data["coverage"].sqrt()
            tails, own = with_first(block.inputs(rows), block.n_heads)
            # The roots have unit length, so many facts are not averaged away. They have no gradient at 0.
            roots = self.fact_attention(block, tails, transr).clamp_min(1e-20).sqrt()
            facts = block.kernel.weighted(roots * scales.index_select(0, block.heads))(tails, None)
            vectors = torch.addcmul(facts, own, own_weights[:, None])
        if "features" in data:
            vectors = vectors.index_add(0, data["items"], data["features"] @ self.from_features)
        return vectors

    def hidden(self, block: Block, count: int, noise: Noise | None) -> Tensor:
        """Which of the block's first `count` tails this step computes as if they had no interactions."""
        numbers = block.data["numbers"][:count]
        if noise is None or not self.config.cold_share:
            return torch.zeros_like(numbers, dtype=torch.bool)
        has_facts = block.data["traits"][:count, HAS_FACTS] > 0
        allowed = has_facts if self.config.fact_weight else self.sizes.catalogue.holds(numbers)
        return allowed & (uniform_of(numbers, noise.cold_seed) < self.config.cold_share)

    def later_attention(self, block: Block, transr: Tensor | None, noise: Noise | None = None) -> Tensor:
        """π for each edge. In training some edges are left out, and each head's others add up to 1 again."""
        config = self.config
        logits = torch.zeros_like(block.tails, dtype=torch.float32) if transr is None else transr
        attention = block.kernel.softmax(logits)
        if noise is None or not (config.edge_dropout or config.cold_share):
            return attention
        keep = torch.empty_like(attention).bernoulli_(1 - config.edge_dropout, generator=noise.dropout)
        visible = ~self.hidden(block, block.n_tails, noise)
        both_visible = visible.index_select(0, block.heads) & visible.index_select(0, block.tails)
        keep *= both_visible | (block.data["relations"] > LIKED_BY)
        return shares_by_head(keep * attention, block.heads, block.kernel.offsets)

    def later_layer(
        self,
        depth: int,
        block: Block,
        vectors: Tensor,
        transr: Tensor | None,
        picked: Tensor | None = None,
        noise: Noise | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The heads' vectors as they enter layer `depth + 1`, and as they leave it."""
        config, own, tails = self.config, vectors[: block.n_heads], block.inputs(vectors.to(self.precision))
        neighbour_sum = block.kernel.weighted(self.later_attention(block, transr, noise))
        if depth == 0 and config.cold_share and not config.fact_weight:
            # With no facts in layer 0, the sum over its neighbourhood stands in for a new item's row.
            is_item = self.sizes.catalogue.holds(block.data["numbers"][: block.n_heads])
            is_new = is_item & (block.data["traits"][: block.n_heads, INTERACTIONS] == 0)
            has_edges = block.degrees > 0
            is_new = (is_new & has_edges) | self.hidden(block, block.n_heads, noise)
            own = torch.where(is_new[:, None], neighbour_sum(tails, None).float(), own)
        if picked is not None:
            own = own.index_select(0, picked)
        output = self.layers[depth](own.to(tails.dtype), neighbour_sum(tails, picked))
        return own, dropout(output, config.dropout, noise)

    def joined(self, outputs: Sequence[Tensor]) -> Tensor:
        """The layers side by side, each at its set length."""
        config, depth = self.config, len(self.config.layers)
        whole = math.sqrt(1 + depth * config.layer_weight**2) if config.cosine else 1.0
        lengths = [1 / whole if config.cosine else None, *[config.layer_weight / whole] * depth]
        return concatenate_scaled(lengths, [output.float() for output in outputs])

    def users(
        self, histories: Histories, items: Tensor, facts: Tensor | None, noise: Noise | None = None
    ) -> Tensor:
        """The vectors of the histories' heads. `facts` has each head's vector from its facts alone."""
        vectors = self.history(histories, dropout(items, self.config.dropout, noise))
        if facts is not None:
            vectors = vectors + self.fading(histories)[:, None] * facts
        return concatenate_scaled([1.0 if self.config.cosine else None], [vectors])

    def fading(self, histories: Histories) -> Tensor:
        """The weight of each head's facts, beside 1 for its history."""
        counts = histories.likes.degrees
        return (HALF_WEIGHT_HISTORY / (counts + HALF_WEIGHT_HISTORY)).square()

    def popularity_term(self, log_popularity: Tensor) -> Tensor:
        """What popularity adds to each item's score. The learned weight is on the scale of logits."""
        if not self.config.popularity:
            return torch.zeros_like(log_popularity)
        return SCALAR_GAIN * self.config.score_per_logit * self.scalars["popularity"] * log_popularity

    @torch.no_grad()
    def transr_logits(self, block: Block, rows: Tensor) -> Tensor | None:
        """The paper's logit (W_r e_t)ᵀ tanh(W_r e_h + e_r) for each edge (h, r, t), if the model has it.

        It equals e_t · W_rᵀ tanh(W_r e_h + e_r). So each distinct pair of head and relation is projected
        once, into a query, and an edge costs only one inner product.
        """
        if not (self.config.has_transr and self.config.attention):
            return None
        data, rows = block.data, block.inputs(rows)
        if self.config.fact_weight:
            # The own row of a user or item with no history is not served, so it must not steer attention.
            unused = (data["numbers"] < self.sizes.scored) & (data["traits"][:, INTERACTIONS] == 0)
            rows = rows.masked_fill(unused[:, None], 0)
        logits, (relations, order) = rows.new_empty(len(block.tails)), data["relations"].sort(stable=True)
        present, counts = relations.unique_consecutive(return_counts=True)
        for relation, edges in zip(present.tolist(), order.split(counts.tolist()), strict=True):
            projection = self.projections[relation]  # [dim, relation_dim]
            for piece in edges.split(EDGES_AT_ONCE):
                heads, places = block.heads[piece].unique_consecutive(return_inverse=True)
                keys = torch.addmm(self.relations[relation], rows.index_select(0, heads), projection).tanh_()
                kernel = type(block.kernel)(block.tails[piece], places.int(), len(rows), len(heads))
                logits[piece] = kernel.dots(rows, keys @ projection.T)
        return logits

    def all_transr_logits(self, subgraph: Subgraph, rows: Tensor) -> list[Tensor | None]:
        blocks = [subgraph.facts, *subgraph.layers]
        found = {block: self.transr_logits(block, rows) for block in dict.fromkeys(blocks)}
        return [found[block] for block in blocks]
