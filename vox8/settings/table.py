"""Parsing options by their declared type, with errors that name the option."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from vox8.errors import InvalidInput, Problem

Table = TypeVar("Table", bound="Options")


class Options(BaseModel):
    """A table of options: each field is one option, with its type, range, default and description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)

    def updated(self: Table, values: Mapping[str, object]) -> Table:
        """A copy with `values` parsed over it. `model_fields_set` keeps telling chosen values from defaults."""
        _refuse_unknown(values, type(self).model_fields)
        chosen = {name: getattr(self, name) for name in self.model_fields_set}
        typed = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        try:
            return self.model_validate(chosen | typed)
        except ValidationError as error:
            path, reason, value = Problem.of(error)
            raise InvalidInput(f"option {path[0]} cannot be {value!r:.60}: {reason}" if path else reason) from None

    @classmethod
    def of(cls: type[Table], other: "Options") -> Table:
        """This table's defaults, with the values that were chosen in `other`. Names that it lacks are left out."""
        return cls.model_construct(
            **{name: getattr(other, name) for name in other.model_fields_set & {*cls.model_fields}}
        )


def split_options(values: Mapping[str, object], *tables: type[Options]) -> list[dict[str, object]]:
    """Divides `values` among the tables that declare them."""
    _refuse_unknown(values, [name for table in tables for name in table.model_fields])
    return [{name: value for name, value in values.items() if name in table.model_fields} for table in tables]


def _refuse_unknown(names: Iterable[str], declared: Iterable[str]) -> None:
    known = sorted(declared)
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name[:60], known, n=1)
            hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(known)}"
            raise InvalidInput(f"unknown option {name!r:.60}; {hint}")
