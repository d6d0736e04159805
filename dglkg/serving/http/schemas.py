"""The bodies of requests and answers. FastAPI checks requests against them, and writes /openapi.json."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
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


def _storable(value: str | float) -> str | float:
    """Refuse what an update could not read as it was served."""
    text = str(value).strip()
    if not 0 < len(text) <= limits.ID_CHARACTERS or re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"it needs 1 to {limits.ID_CHARACTERS} characters of text, with no NUL")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("it is not a finite number")
    return value


Key = Annotated[Id, AfterValidator(_storable)]
Amount = Annotated[float, Field(ge=-1e12, le=1e12, allow_inf_nan=False)]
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


class Event(RequestBody):
    user: Key
    item: Key
    event: Literal[""] | Annotated[StrictStr, AfterValidator(_storable)] | None = None
    rating: Amount | None = None
    quantity: Amount | None = None
    time: Annotated[Key, Field(description="ISO 8601, or seconds since 1970. The default is now.")] | None = (
        None
    )
    id: Annotated[Key, Field(description="An event with an id that was sent before is ignored.")] | None = (
        None
    )


class EventsRequest(RequestBody):
    events: Annotated[list[Event], ids(limits.EVENTS, "Rows of the log. All are stored, or none.")]


class ItemsRequest(RequestBody):
    items: Annotated[list[Key], ids(limits.LISTED_ITEMS, "They need not be in the run yet.")]


class ForgetRequest(RequestBody):
    users: Annotated[list[Key], ids(limits.FORGOTTEN_USERS, "Users to erase for ever.")]


class Taken(BaseModel):
    accepted: int
    ignored: Annotated[int, Field(description="Events that were sent before, or are of erased users.")] = 0
    unknown: Annotated[list[str], Field(description="Ids that the run lacks. They are stored all the same.")]


class Listing(BaseModel):
    unknown: list[str]
    request: Annotated[str, Field(description="This answer's own id.")]
    run: Annotated[str, Field(description="The id of the run that gave it, as in /health.")]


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


class Recommendations(Listing):
    recommendations: list[Recommendation]


class SimilarItems(Listing):
    similar: list[SimilarItem]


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
