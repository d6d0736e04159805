"""The bodies of requests and answers. FastAPI checks requests against them, and writes /openapi.json."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from dglkg.serving.http import limits

Id = StrictStr | StrictInt | StrictFloat
Relation = Annotated[str, Field(max_length=limits.RELATION_CHARACTERS)]
ListLength = Annotated[int, Field(ge=1, le=limits.K, description="The length of a list.")]
PathCount = Annotated[int, Field(ge=1, le=limits.PATHS, description="The most paths in an explanation.")]


def ids(most: int, description: str) -> Any:
    # Without fail_fast, a long list of wrong things would be answered with an error for each of them.
    return Field(max_length=most, fail_fast=True, description=description)


Candidates = Annotated[list[Id], ids(limits.LISTED_ITEMS, "The only items to choose from.")]
Wanted = Id | StrictBool | Annotated[list[Id], ids(limits.RULE_VALUES, "An item needs one of these values.")]
Condition = Annotated[StrictStr, Field(max_length=2 * limits.RELATION_CHARACTERS)]
Where = (
    Annotated[dict[Relation, Wanted], Field(max_length=limits.RULE_RELATIONS)]
    | Annotated[list[Condition], ids(limits.RULE_VALUES, "Conditions such as price<=25.")]
    | Condition
)


class RequestBody(BaseModel):
    # This also refuses the Python arguments that name a file or show other users.
    model_config = ConfigDict(extra="forbid")


class WithReasons(RequestBody):
    paths: PathCount = 3
    hide_relations: Annotated[list[Relation], ids(limits.HIDDEN_RELATIONS, "Left out of reasons.")] = []
    max_hops: PositiveInt | None = None


class WithRules(RequestBody):
    exclude: Annotated[list[Id], ids(limits.LISTED_ITEMS, "Items to leave out.")] | None = None
    candidates: Candidates | None = None
    where: Where | None = None
    max_per: Annotated[dict[Relation, PositiveInt], Field(max_length=limits.RULE_RELATIONS)] | None = None


class RecommendRequest(WithRules, WithReasons):
    user: Annotated[Id, Field(description="A user of the data. Leave it out for a visitor.")] | None = None
    liked: Annotated[list[Id], ids(limits.LIKED, "The items of this visit, oldest first.")] | None = None
    k: ListLength = 10
    include_seen: bool = False
    only_seen: bool = False
    explain: bool = False
    skip_unknown: bool = True

    @model_validator(mode="after")
    def _limit_reasons(self) -> Self:
        if self.explain and self.k > limits.K_WITH_REASONS:
            raise ValueError(f"with explain, k can be at most {limits.K_WITH_REASONS}")
        return self


class SimilarRequest(WithRules):
    items: Id | Annotated[list[Id], ids(limits.SIMILAR_ITEMS, "The items to find neighbours for.")]
    k: ListLength = 10
    skip_unknown: bool = True


class ScoreRequest(RequestBody):
    pairs: Annotated[list[tuple[Id, Id]], ids(limits.PAIRS, "Each pair is a user and an item.")]
    skip_unknown: bool = True


class ExplainRequest(WithReasons):
    user: Id
    item: Id


class Item(BaseModel):
    item: str
    name: str


class Recommendation(Item):
    user: str
    rank: int
    score: float
    fallback: bool
    reason: str | None = None
    paths: list[dict[str, Any]] | None = None


class SimilarItem(Item):
    query: str
    rank: int
    score: float


class ScoredPair(BaseModel):
    user: str
    item: str
    score: float


class Recommendations(BaseModel):
    recommendations: list[Recommendation]
    unknown: list[str]


class SimilarItems(BaseModel):
    similar: list[SimilarItem]
    unknown: list[str]


class ScoredPairs(BaseModel):
    scores: list[ScoredPair]
    unknown: list[str]


class Explained(Item):
    user: str
    score: float
    model: str
    text: str
    paths: list[dict[str, Any]]


class Health(BaseModel):
    status: str
    run: Annotated[str, Field(description="The name of the RUN folder, after following links.")]
    id: Annotated[str, Field(description="A checksum of the run's data, settings and weights.")]
    model: str
    users: int
    items: int


class Problem(BaseModel):
    detail: str
