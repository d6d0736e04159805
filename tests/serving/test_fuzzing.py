"""Random requests to every route, drawn from the server's own OpenAPI schema."""

import json
import random
from collections import Counter

import pytest
from fastapi.testclient import TestClient

import dglkg
from dglkg.serving.http.app import create_app
from dglkg.serving.http.guard import Access
from dglkg.serving.http.metrics import Metrics
from dglkg.serving.http.served_run import ServedRun, Wording

ODD = [None, True, -1, 0, 1e300, float("nan"), 10**30, "", " ", "\0", "\ud800", "7.0", "é'\"", [], {}, [[]]]
# Real values, so that most requests get past the checks and reach the model.
USERS, ITEMS = [*(f"u{n}" for n in range(30)), "new", 7], [*(f"i{n}" for n in range(24)), "fresh"]
REAL = {
    **dict.fromkeys(("user", "users"), USERS),
    **dict.fromkeys(("item", "items", "liked", "exclude", "candidates", "search"), ITEMS),
    "pairs": USERS[:2] + ITEMS[:2],
    "event": ["buy", "view", "return", "dislike", ""],
    "time": [5, 1.7e9, "2024-03-14", "9800-01-01T00:00:00+14:00"],
    "where": ["r0=e1", "r1!=e2", "r2<3"],
    "hide_relations": ["r0", "interact"],
}


def example(schema, name, components, chance):
    def inner(part, name=name):
        return example(part, name, components, chance)

    if chance.random() < 0.01:
        return chance.choice(ODD)
    if "$ref" in schema:
        return inner(components[schema["$ref"].rpartition("/")[2]])
    if "anyOf" in schema:
        return inner(chance.choice(schema["anyOf"]))
    if "properties" in schema:
        fields = schema["properties"].items()
        return {
            key: inner(each, key)
            for key, each in fields
            if key in schema.get("required", ()) or chance.random() < 0.4
        }
    if "prefixItems" in schema:
        return list(map(inner, schema["prefixItems"]))
    match schema["type"]:
        case "object":
            return {chance.choice(["r0", "r1", "sequel"]): inner(schema["additionalProperties"])}
        case "array":
            return [inner(schema["items"]) for _ in range(chance.randrange(4))]
        case "boolean":
            return chance.random() < 0.5
        case "null":
            return None
    return chance.choice(REAL.get(name, range(-1 if schema.get("minimum", 0) < 0 else 1, 6)))


@pytest.mark.parametrize("model", ["hybrid", "ease"])
def test_no_request_is_a_server_error_or_stops_the_next_update(model, runs, journal, tmp_path):
    app = create_app(ServedRun(runs[model], Wording(min_people=1), journal), Metrics(1), Access())
    client, chance, answered = TestClient(app, "http://localhost"), random.Random(0), Counter()
    schema = client.get("/openapi.json").json()
    components = schema["components"]["schemas"]
    for turn in range(60):
        for path, operations in schema["paths"].items():
            if path == "/forget" and turn % 10:  # Otherwise no user would be left.
                continue
            [(method, operation)] = operations.items()
            body = (
                operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")
            )
            query = {
                each["name"]: ascii(example(each["schema"], each["name"], components, chance)).strip("'")
                for each in operation.get("parameters", ())
            }
            content = body and json.dumps(example(body, "", components, chance))
            response = client.request(method, path, params=query, content=content)
            assert response.status_code in (200, 422), (path, content, response.text)
            answered[path] += response.status_code == 200
    assert len(answered) == len(schema["paths"]) and min(answered.values()) >= 3, answered
    dglkg.update(runs[model], tmp_path / "next", journal=journal.path, epochs=1)
