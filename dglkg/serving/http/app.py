"""The routes."""

from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.routing import Route

from dglkg.errors import DglkgError
from dglkg.serving.http import limits, schemas, search
from dglkg.serving.http.guard import OPEN_PATHS, Access, Guard, json_response
from dglkg.serving.http.metrics import Metrics
from dglkg.serving.http.served_run import ServedRun

PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
# The browser then refuses anything from another origin, and any script in a name.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Problem, "description": meaning}
    for status, meaning in {
        400: "The body cannot be read.",
        401: "The token is missing or wrong.",
        403: "The Host header names another site.",
        408: "The body arrived too slowly.",
        413: "The body is too large.",
        422: "The request has a mistake, or is past a limit.",
        503: "The server is busy.",
    }.items()
}
PROBLEMS_SHOWN = 3


def create_app(run: ServedRun, metrics: Metrics, access: Access) -> FastAPI:
    """The application. To serve another run, set its `state.run`."""
    # FastAPI's own documentation pages load their scripts from another site, so they are off.
    app = FastAPI(title="dglkg", version=version("dglkg"), docs_url=None, redoc_url=None, responses=PROBLEMS)
    state, queue = app.state, limits.WorkQueue()
    state.run = run
    app.add_middleware(Guard, metrics=metrics, access=access)
    for kind in (RequestValidationError, DglkgError):
        app.add_exception_handler(kind, _refusal)

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend(request: schemas.RecommendRequest | None = None) -> Response:
        """The best items for a known user, for the items of a visit, or for both."""
        return json_response(await queue.run(state.run.recommend, request or schemas.RecommendRequest()))

    @app.post("/similar", response_model=schemas.SimilarItems)
    async def similar(request: schemas.SimilarRequest) -> Response:
        """The items most like each of these."""
        return json_response(await queue.run(state.run.similar, request))

    @app.post("/score", response_model=schemas.ScoredPairs)
    async def score(request: schemas.ScoreRequest) -> Response:
        """The score of each pair, in their order."""
        return json_response(await queue.run(state.run.score, request))

    @app.post("/explain", response_model=schemas.Explained)
    async def explain(request: schemas.ExplainRequest) -> Response:
        """Why an item suits a user."""
        return json_response(await queue.run(state.run.explain, request))

    @app.get("/items", response_model=search.Matches)
    async def items(
        text: Annotated[str, Query(alias="search", max_length=limits.SEARCH_CHARACTERS)] = "",
        k: Annotated[int, Query(ge=1, le=limits.SEARCH_RESULTS)] = 10,
    ) -> Response:
        """The most popular items whose name or id holds each word of `search`."""
        return json_response(await queue.run(state.run.items, text, k))

    @app.get("/relations", response_model=search.Relations)
    async def relations() -> Response:
        """What `where` and `max_per` can name."""
        return json_response(await queue.run(state.run.relations))

    @app.get("/health", response_model=schemas.Health)
    async def health() -> Response:
        """Which run is being served."""
        return json_response({"status": "ok", **state.run.identity})

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Counts and times over all the workers, in Prometheus's text format."""
        return Response(metrics.text(state.run.identity), media_type="text/plain; version=0.0.4")

    for path, (name, media_type) in PAGE_FILES.items():
        content = files(__package__).joinpath("page", name).read_bytes()
        app.routes.append(Route(path, Response(content, 200, PAGE_HEADERS, media_type), methods=["GET"]))
    if access.token is not None:
        _declare_token(app.openapi())
    return app


def _declare_token(schema: dict[str, Any]) -> None:
    """The guard checks the token outside FastAPI, so we add it to the schema that FastAPI keeps."""
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path in schema["paths"].keys() - OPEN_PATHS:
        for operation in schema["paths"][path].values():
            operation["security"] = [{"token": []}]


async def _refusal(_: Request, error: Exception) -> Response:
    """A mistake gets the same body as any other refusal: `detail`, one line of text."""
    if isinstance(error, RequestValidationError):
        mistakes = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        return json_response({"detail": "; ".join(mistakes[:PROBLEMS_SHOWN])}, 422)
    return json_response({"detail": str(error)}, 422)
