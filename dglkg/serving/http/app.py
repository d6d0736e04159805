"""The routes."""

from collections.abc import Callable
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.routing import Route

from dglkg.data.journal import JournalBusy, JournalUnavailable
from dglkg.errors import DglkgError
from dglkg.serving.http import changes, limits, schemas, search
from dglkg.serving.http.answer_log import append_answer
from dglkg.serving.http.guard import OPEN_PATHS, Access, Guard, json_response
from dglkg.serving.http.metrics import Metrics
from dglkg.serving.http.served_run import Body, ServedRun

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
        403: "The request comes from another site.",
        404: "The server keeps no journal.",
        408: "The body arrived too slowly.",
        413: "The body is too large.",
        422: "The request has a mistake, or is past a limit.",
        503: "The server is busy.",
        507: "The journal cannot be written, as when its disk is full.",
    }.items()
}
PROBLEMS_SHOWN = 3


def create_app(run: ServedRun, metrics: Metrics, access: Access, answer_log: Path | None = None) -> FastAPI:
    """The application. To serve another run, set its `state.run`."""
    # FastAPI's own documentation pages load their scripts from another site, so they are off.
    app = FastAPI(title="dglkg", version=version("dglkg"), docs_url=None, redoc_url=None, responses=PROBLEMS)
    # A write waits for the disk, so it has a queue of its own and holds up no list.
    state, queue, writes = app.state, limits.WorkQueue(), limits.WorkQueue()
    state.run = run
    app.add_middleware(Guard, metrics=metrics, access=access)
    for kind in (RequestValidationError, DglkgError):
        app.add_exception_handler(kind, _refusal)

    def shown(route: str, name: str, make: Callable[[Any], Body], request: Any) -> Body:
        """A list, which is counted and logged. It is served even if the log cannot be written."""
        answer = make(request)
        if name == "recommendations" and answer[name]:
            metrics.count("fallback_lists" if answer[name][0]["fallback"] else "personal_lists")
        if answer_log:
            try:
                append_answer(answer_log, route, answer, answer[name])
            except OSError:
                metrics.count("unlogged_answers")
        return answer

    async def written(change: Callable[..., schemas.Taken], *arguments: Any) -> Response:
        return json_response((await writes.run(change, state.run.news, *arguments)).model_dump())

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend(request: schemas.RecommendRequest | None = None) -> Response:
        """The best items for a known user, for the items of a visit, or for both."""
        work = shown, "/recommend", "recommendations", state.run.recommend
        return json_response(await queue.run(*work, request or schemas.RecommendRequest()))

    @app.post("/similar", response_model=schemas.SimilarItems)
    async def similar(request: schemas.SimilarRequest) -> Response:
        """The items most like each of these."""
        return json_response(await queue.run(shown, "/similar", "similar", state.run.similar, request))

    @app.post("/score", response_model=schemas.ScoredPairs)
    async def score(request: schemas.ScoreRequest) -> Response:
        """The score of each pair, in their order."""
        return json_response(await queue.run(state.run.score, request))

    @app.post("/explain", response_model=schemas.Explained)
    async def explain(request: schemas.ExplainRequest) -> Response:
        """Why an item suits a user."""
        return json_response(await queue.run(state.run.explain, request))

    @app.post("/events", response_model=schemas.Taken)
    async def events(request: schemas.EventsRequest) -> Response:
        """Add these to their users' histories."""
        return await written(changes.add_events, request)

    @app.post("/hide", response_model=schemas.Taken)
    async def hide(request: schemas.ItemsRequest) -> Response:
        """Keep these items out of every list."""
        return await written(changes.hide, request, True)

    @app.post("/unhide", response_model=schemas.Taken)
    async def unhide(request: schemas.ItemsRequest) -> Response:
        """Let hidden items be listed again."""
        return await written(changes.hide, request, False)

    @app.post("/forget", response_model=schemas.Taken)
    async def forget(request: schemas.ForgetRequest) -> Response:
        """Erase these users, under every run."""
        return await written(changes.forget, request)

    @app.get("/items", response_model=search.Matches)
    async def items(
        text: Annotated[str, Query(alias="search", max_length=limits.SEARCH_CHARACTERS)] = "",
        k: Annotated[int, Query(ge=1, le=limits.SEARCH_RESULTS)] = 10,
    ) -> Response:
        """The most popular items whose name or id holds each word of `search`, exact matches first."""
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
    if isinstance(error, JournalBusy):
        return json_response({"detail": str(error)}, 503, {"Retry-After": "1"})
    return json_response({"detail": str(error)}, 507 if isinstance(error, JournalUnavailable) else 422)
