"""A model as a list of blocks: all that a drawing needs, in a form that a study can store."""

from collections.abc import Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """Stored as a JSON array, so a new field goes last and has a default."""

    name: str
    sources: tuple[str, ...]
    """The blocks that it reads. The image is not one."""
    kind: str
    channels: int
    stride: int
    side: int
    """Height and width of its output, for a square training image."""
    parameters: int
    """Before folding. These and `gflops` include its attention modules."""
    gflops: float
    options: str = ""
    """Its arguments, other than channel counts."""
    activation: str = ""
    fusion: str = ""
    """What joins its sources, unless they are concatenated."""
    attention: str = ""
    predicts: bool = False
    """It is an output layer."""

    @property
    def shape(self) -> str:
        return f"{self.channels}×{self.side}×{self.side}"

    @property
    def label(self) -> str:
        return f"{self.kind} ({self.options})" if self.options else self.kind


Blocks = tuple[Block, ...]
"""Each comes after its sources. It is empty for a model that is not built from a graph."""


def totals(blocks: Sequence[Block]) -> tuple[int, float]:
    return sum(each.parameters for each in blocks), sum(each.gflops for each in blocks)


def rounded(number: float) -> str:
    """Three significant digits, such as 1.25M or 0.0412, and at most four decimals."""
    number = float(f"{round(number, 4):.3g}")
    size, unit = next((each for each in ((1e6, "M"), (1e3, "k")) if number >= each[0]), (1, ""))
    return f"{number / size:g}{unit}"


def clipped(text: str, length: int) -> str:
    """Its middle is left out, since an import path is told apart by its end."""
    start = (length - 1) // 2
    return text if len(text) <= length else f"{text[:start]}…{text[start + 1 - length :]}"
