"""Read the flags of `recommend` that hold lists and rules. Each of them may be repeated."""

import csv

from dglkg.errors import DglkgError


def split_ids(flags: list[str] | None) -> list[str] | None:
    """The ids in flags such as `a,b,"c, with a comma"`, which are quoted as in CSV."""
    if flags is None:
        return None
    rows = (row for flag in flags for row in csv.reader(flag.splitlines(), skipinitialspace=True))
    return [each.strip() for row in rows for each in row if each.strip()]


def values_by_relation(flags: list[str] | None) -> dict[str, list[str]]:
    """The values of each relation in the `--where RELATION=VALUE` flags."""
    wanted: dict[str, list[str]] = {}
    for flag in flags or []:
        relation, sign, value = flag.partition("=")
        if not sign:
            raise DglkgError(f"--where is {flag!r}; give RELATION=VALUE, such as Genre=Comedy")
        wanted.setdefault(relation.strip(), []).append(value)
    return wanted


def caps_of(flags: list[str] | None) -> dict[str, int]:
    """The limit of each relation in the `--max-per RELATION=N` flags."""
    caps: dict[str, int] = {}
    for flag in flags or []:
        relation, sign, number = (part.strip() for part in flag.rpartition("="))
        if not (sign and number.isdecimal()):
            raise DglkgError(f"--max-per is {flag!r}; give RELATION=N, such as Director=2")
        if relation in caps:
            raise DglkgError(f"--max-per names {relation!r} twice; give one limit for each relation")
        caps[relation] = int(number)
    return caps
