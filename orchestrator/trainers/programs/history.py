"""Reading `metrics.jsonl` while the program appends to it."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.trainers.contract import NOT_FINITE

MOST_ROWS = 10_000
"""Of a curve. Later lines still decide the result."""
LONGEST_SHOWN = 80
Row = dict[str, float]


class History:
    """Lines of one epoch make one row. Where no line has an epoch, each line is a row.

    An epoch that goes back means that the program started again from there, so later rows go.
    """

    def __init__(self, path: Path, complete: Callable[[Row], Row] = dict) -> None:
        """`complete` may add to each row."""
        self.path, self._complete = path, complete
        self._forget()

    def _forget(self) -> None:
        self.rows: list[Row] = []
        """With `epoch` from 1, and without test scores."""
        self.last: Row = {}
        """The last epoch's values and those of any lines after it. They may not be finite."""
        self.fault = ""
        """What is wrong with the last line."""
        self._offset, self._line, self._number = 0, b"", 0
        self._epoch: float | None = None
        self._shift = self._lines_in_row = self._lines_in_row_before = 0

    def start_attempt(self) -> None:
        """Take in what earlier attempts wrote, and cut off a line that one of them left torn."""
        self.read()
        if self.path.exists() and self.path.stat().st_size > self._offset:
            self.read(ended=True)
            with self.path.open("ab") as file:
                if self.fault:
                    file.truncate(self._offset - len(self._line))
                else:
                    file.write(b"\n")
            self._forget()
            self.read()
        if self._epoch is None:  # Nothing would tell a fresh start from a continuation.
            self.rows = []

    def read(self, *, ended: bool = False) -> None:
        """Take in the new lines. Until the program has ended, the last may be half written."""
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._line))
            if file.read(len(self._line)) != self._line:  # The program began the file afresh.
                self._forget()
                file.seek(0)
            for line in file:
                if not (ended or line.endswith(b"\n")):
                    break
                self._offset += len(line)
                self._line, self._number = line, self._number + 1
                if line.strip():
                    self._take(line)

    def whole_rows(self, metric: str) -> list[Row]:
        """The rows, less the last if more lines of its epoch are likely to come."""
        if self._epoch is None or not self.rows:
            return self.rows[:]
        if len(self.rows) > 1:
            whole = self._lines_in_row >= self._lines_in_row_before
        else:
            whole = metric in self.last
        return self.rows[: None if whole else -1]

    def _take(self, line: bytes) -> None:
        try:
            content = json.loads(line, parse_int=float)
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            shown = line.decode(errors="replace").strip()[:LONGEST_SHOWN]
            self.fault = f"line {self._number} is cut short, or is no JSON object: {shown}"
            return
        self.fault, values = "", dict(_numbers(content))
        if math.isfinite(epoch := values.pop("epoch", math.nan)):
            self._add_to_epoch(epoch, values)
        elif self._epoch is not None:
            self.last |= values
        elif values:
            self.last = values
            self._add_row(len(self.rows) + 1)

    def _add_to_epoch(self, epoch: float, values: Row) -> None:
        if self._epoch is None:
            self.rows = []
        if epoch != self._epoch:
            self.last, self._lines_in_row_before, self._lines_in_row = {}, self._lines_in_row, 0
        self._epoch, self._lines_in_row = epoch, self._lines_in_row + 1
        self.last |= values
        while self.rows and self.rows[-1]["epoch"] >= epoch + self._shift:
            self.rows.pop()
        if not self.rows:
            self._shift = int(epoch == 0)
        self._add_row(epoch + self._shift)

    def _add_row(self, epoch: float) -> None:
        if len(self.rows) < MOST_ROWS:
            shown = {name: v for name, v in self.last.items() if not name.startswith("test/")}
            self.rows.append(self._complete({"epoch": float(epoch), **storable(shown)}))


def storable(values: Row) -> Row:
    """JSON has no NaN or infinity, so such a value gives way to a mark."""
    return dict(
        (name, value) if math.isfinite(value) else (NOT_FINITE + name, 1.0)
        for name, value in values.items()
    )


def _numbers(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in content.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, float):
            yield prefix + name, value
