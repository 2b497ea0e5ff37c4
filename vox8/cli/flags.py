"""Flags made from the option tables. Their values stay text: the tables parse them, as for every other front."""

import argparse
from collections.abc import Container
from typing import Any, Literal, get_args, get_origin

from vox8.models.registry import DEFAULT_MODEL
from vox8.settings import Options

_PREFIX = "option:"  # keeps the options apart from a command's own arguments
_OTHER_SPELLINGS = {"ref_text": ["--reference-text"]}


def add_model_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", "--model", default=DEFAULT_MODEL, help="A folder, a .gguf file, a hub id or demo. Default: %(default)s."
    )


def add_option_flags(parser: argparse.ArgumentParser, *tables: type[Options], without: Container[str] = ()) -> None:
    for table in tables:
        group = parser.add_argument_group(f"{table.__name__.removesuffix('Options').lower()} options")
        for name, field in table.model_fields.items():
            if name in without:
                continue
            about = (field.description or "").replace("`", "").replace("%", "%%")
            if field.annotation is bool:
                about += f" Default: {'on' if field.default else 'off'}."
            elif field.default not in (None, "", ()):
                about += f" Default: {field.default}."
            group.add_argument(
                f"--{name.replace('_', '-')}",
                *_OTHER_SPELLINGS.get(name, []),
                dest=_PREFIX + name,
                default=argparse.SUPPRESS,
                help=about,
                **_kind_of_flag(name, field.annotation),
            )


def chosen_options(args: argparse.Namespace) -> dict[str, object]:
    """The options that were given, by their names in the tables."""
    return {name.removeprefix(_PREFIX): value for name, value in vars(args).items() if name.startswith(_PREFIX)}


def _kind_of_flag(name: str, annotation: object) -> dict[str, Any]:
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(annotation) is Literal:
        return {"metavar": "{" + ",".join(map(str, get_args(annotation))) + "}"}
    numeric = {int, float} & {annotation, *get_args(annotation)}
    return {
        "action": "append" if get_origin(annotation) is tuple else "store",
        "metavar": "N" if numeric else name.rpartition("_")[2].upper(),
    }
