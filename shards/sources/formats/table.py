"""What every format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


class NotATable(Exception):
    """The file is about something else. The message says what it lacks."""


@dataclass
class Table:
    headings: list[str]
    columns: list[list[Any]]
    lines: Sequence[int] | None = None  # Each row's line, in a file that has lines.
    part: str = ""  # The sheet or key, in a file that holds several tables.

    @classmethod
    def of_objects(cls, objects: list[dict[str, Any]], lines: Sequence[int] | None = None) -> "Table":
        headings = list(dict.fromkeys(key for fields in objects for key in fields))
        return cls(headings, [[fields.get(key) for fields in objects] for key in headings], lines)

    def place(self, row: int) -> str:
        return f"{self.part} {f'line {self.lines[row]}' if self.lines else f'row {row + 1}'}".strip()


def as_text(value: Any) -> str:
    """Spreadsheets and pandas turn whole numbers into floats."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
