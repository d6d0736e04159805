"""Lines that show how each table was read, so that its owner can see a misreading at a glance."""

from dglkg.data.build import Build
from dglkg.data.kinds import extra_role
from dglkg.data.read.table import Table

ROWS, MAX_RELATIONS, MAX_UNUSED, MAX_WIDTH = 3, 100, 12, 30


def table_lines(build: Build, name: str, table: Table) -> list[str]:
    """Each used column with its role, its heading and its first cells; then the other columns."""
    part, kind = table.parts[0], table.kind
    roles = {role: role for role in kind.roles if role in part.places}
    for extra in (each for each in kind.extra if extra_role(kind, each) in part.places):
        is_name = kind.name == "items" and extra == build.options.item_name
        is_text = kind.name == "items" and extra in build.options.text
        roles[extra_role(kind, extra)] = "name" if is_name else "text" if is_text else "attribute"
    headings = [heading or f"column {place + 1}" for place, heading in enumerate(part.header)]
    columns = ", ".join(f'"{role}"' for role in roles)
    grid = [
        [f"{label} ({_short(headings[part.places[role]])})" for role, label in roles.items()],
        *(
            [_short(cell or "") for cell in row]
            for row in build.database.rows(f"SELECT {columns} FROM {table.view} LIMIT {ROWS}")
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [f"{'interactions' if name == 'train' else name}: {table.origin}, {table.size:,} rows"]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
    if unused := [_short(text) for place, text in enumerate(headings) if place not in part.places.values()]:
        more = f" and {len(unused) - MAX_UNUSED:,} more" if len(unused) > MAX_UNUSED else ""
        lines.append(f"  not used: {', '.join(unused[:MAX_UNUSED])}{more}")
    return lines


def fact_lines(build: Build, relations: list[str], examples: dict[int, tuple[int, int]]) -> list[str]:
    """An example fact for each relation, given its head and tail. It needs the database's view `nodes`."""
    shown = dict(sorted(examples.items())[:MAX_RELATIONS])
    if not shown:
        return []
    numbers = ", ".join(str(number) for ends in shown.values() for number in ends)
    labels = dict(
        build.database.rows(f"SELECT number, coalesce(name, id) FROM nodes WHERE number IN ({numbers})")
    )
    lines = [
        f"  {_short(labels[head])} --{relations[relation]}--> {_short(labels[tail])}"
        for relation, (head, tail) in shown.items()
    ]
    if len(examples) > len(shown):
        lines.append(f"  and {len(examples) - len(shown):,} more relations")
    return ["a fact of each relation:", *lines]


def _short(text: str) -> str:
    return text if len(text) <= MAX_WIDTH else f"{text[: MAX_WIDTH // 2]}...{text[-(MAX_WIDTH // 2 - 3) :]}"
