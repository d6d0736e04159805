"""Read triples from N-Triples, N-Quads, Turtle or TriG. Labels become names, not facts."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dglkg.data.database import rows_in
from dglkg.data.read.files import format_of
from dglkg.data.read.table import ReadRequest, TablePart, as_batches
from dglkg.errors import DglkgError

EXTENSIONS = (".nt", ".nq", ".ttl", ".trig")
LABELS = "labels"  # the table of `id`, `name` and `rank`, where a lower rank is a better name
LABEL_PREDICATES = {
    "http://www.w3.org/2000/01/rdf-schema#label",
    "http://www.w3.org/2004/02/skos/core#prefLabel",
    "http://xmlns.com/foaf/0.1/name",
    "http://schema.org/name",
    "https://schema.org/name",
    "http://rdf.freebase.com/ns/type.object.name",
}
_FIRST_STATEMENT = re.compile(
    r"(?:[ \t]*(?:#.*)?\n)*+(?:@prefix |@base |PREFIX |<\S+>[ \t]+<\S+>[ \t].*\.[ \t]*\n)"
)


def is_rdf(path: Path, top: str) -> bool:
    return format_of(path) in EXTENSIONS or bool(_FIRST_STATEMENT.match(top[:100_000]))


def read_rdf(copy: Path, path: Path, request: ReadRequest) -> TablePart:
    """Ids are IRIs without their angle brackets, and the text of literals."""
    from pyoxigraph import BlankNode, Literal, RdfFormat, Triple, parse

    if request.kind.name != "triples":
        raise DglkgError(f"{path} is RDF, which holds triples; give a table as the {request.kind.name}")
    # The parser names some blank nodes at random, and the same file must always give the same data set.
    blank_nodes: dict[str, str] = {}

    def text(term: Any) -> str:
        if isinstance(term, BlankNode):
            return blank_nodes.setdefault(term.value, f"_:{path.name}:{len(blank_nodes)}")
        return " ".join((str(term) if isinstance(term, Triple) else term.value).split())

    def statements() -> Iterator[tuple[int, str, str, str]]:
        # TriG includes Turtle, which includes N-Triples.
        syntax = RdfFormat.N_QUADS if format_of(path) == ".nq" else RdfFormat.TRIG
        for number, each in enumerate(parse(path=copy, format=syntax, lenient=True), 1):
            relation = each.predicate.value
            if relation in LABEL_PREDICATES and isinstance(each.object, Literal):
                relation = f"label {int(not (each.object.language or 'en').startswith('en'))}"  # its rank
            yield number, text(each.subject), relation, text(each.object)

    try:
        part = request.insert_roles(str(path), request.kind.required, as_batches(statements()))
    except (SyntaxError, MemoryError) as error:
        raise DglkgError(
            f"{path} is not valid RDF ({str(error).replace(copy.name, path.name)}); correct it"
        ) from None
    rows = rows_in(part.file)
    request.database.run(f"""
        CREATE TABLE IF NOT EXISTS {LABELS} (id VARCHAR, name VARCHAR, rank INTEGER);
        INSERT INTO {LABELS} SELECT head, tail, relation[-1] FROM {rows} WHERE relation LIKE 'label _'""")
    facts = request.database.keep(f"FROM {rows} WHERE relation NOT LIKE 'label _'")
    return part._replace(file=facts, header=["subject", "predicate", "object"], is_rdf=True)
