"""Writes the tables of docs/options.md from the option tables: python -m tests.fronts.options_page"""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.serve.http.options import ServerOptions

PAGE = Path(__file__).parents[2] / "docs" / "options.md"
TABLES = (AnySpeechOptions, AnyLoadOptions, ServerOptions)
KINDS = {bool: "`true`, `false`", int: "integer", float: "number", str: "text", Path: "path"}
BOUNDS = {"ge": "≥ {}", "gt": "> {}", "le": "≤ {}", "lt": "< {}", "max_length": "≤ {} characters"}


def values(field):
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    if get_origin(field.annotation) is tuple:
        return "list"
    kind = next(KINDS[each] for each in (field.annotation, *get_args(field.annotation)) if each in KINDS)
    limits = {name: getattr(rule, name) for rule in field.metadata for name in BOUNDS if hasattr(rule, name)}
    if limits.keys() == {"ge", "le"}:
        return f"{kind}, {limits['ge']} to {limits['le']}"
    return ", ".join([kind, *(BOUNDS[name].format("2⁶³" if at == 2**63 else at) for name, at in limits.items())])


def default(field):
    if field.default in (None, "", ()):
        return ""
    return f"`{str(field.default).lower() if field.annotation is bool else field.default}`"


def markdown(table):
    rows = [f"| `{name}` | {values(f)} | {default(f)} | {f.description} |\n" for name, f in table.model_fields.items()]
    return "| Option | Values | Default | Meaning |\n|---|---|---|---|\n" + "".join(rows)


def current_page():
    page = PAGE.read_text(encoding="utf-8")
    for table in TABLES:
        before, marker, after = page.partition(f"<!-- {table.__name__} -->\n")
        assert marker, f"{PAGE} has no place for {table.__name__}"
        page = before + marker + markdown(table) + re.sub(r"\A(\|.*\n)*", "", after)
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
