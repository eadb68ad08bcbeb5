"""A study's answer as a Markdown page. The layers above supply the words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.tracking import markup
from orchestrator.words import plural

MOST_ROWS = 200
"""MLflow shows a file of over 100 kB as source."""


@dataclass(frozen=True)
class Answer:
    """All but `opening` is plain text."""

    question: str
    headline: str
    opening: str
    """HTML that stands in for the report until that is written."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A row for each variant, the best first. The first column names them."""
    champion: int | None = None
    baseline: int | None = None
    """Their rows, which are shown however long the table is."""
    paragraphs: Sequence[str] = ()
    """For under the table."""
    unfinished: bool = False

    def markdown(self, links: Mapping[str, str], preface: str = "") -> str:
        blocks = [
            preface,
            self.question and f"### {markup.text(self.question)}",
            "*Provisional: the study is not finished.*" * self.unfinished,
            f"**{markup.text(self.headline)}**",
            markup.links(links),
            *self._table(),
            *map(markup.text, self.paragraphs),
        ]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _table(self) -> list[str]:
        rows = list(zip(*self.columns.values(), strict=True))
        lines = [markup.row(map(markup.text, self.columns)), markup.row("-" * len(self.columns))]
        for at, row in enumerate(rows):
            if at < MOST_ROWS or at in (self.champion, self.baseline):
                bold = "**" * (at == self.champion)
                lines.append(markup.row(cell and bold + markup.text(cell) + bold for cell in row))
        left = len(rows) - len(lines[2:])
        more = f"The report has {plural(left, 'more variant')}." if left else ""
        return ["\n".join(lines), more] if rows else []
