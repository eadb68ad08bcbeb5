"""A study's answer, as the description of its parent run. The layers above supply the words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.tracking import markup

LONGEST_DESCRIPTION = 8000
"""MLflow's limit for a tag."""
END = "<!-- Sweeps rewrite the text above this line, and keep what you write below it. -->"
MOST_FIRST = 600
"""Characters of the question, and of the headline. The table needs the rest."""


@dataclass(frozen=True)
class Answer:
    """All but `page` is plain text."""

    question: str
    headline: str
    page: str
    """HTML that stands in for the report until that is written."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A row for each variant, the best first. The first column names them."""
    champion: int | None = None
    baseline: int | None = None
    """Their rows, which are shown however long the table is."""
    paragraphs: Sequence[str] = ()
    """For under the table, the most important first."""
    unfinished: bool = False


def description(answer: Answer, links: Mapping[str, str], old: str, preface: str = "") -> str:
    """Markdown to replace `old`, keeping what the user has added to that."""
    own = old.partition(END)[2] if END in old else "\n\n" + old.removeprefix(answer.question)
    own = own.rstrip()
    top = [
        preface,
        answer.question and f"### {markup.text(answer.question[:MOST_FIRST])}",
        "*Provisional: the study is not finished.*" * answer.unfinished,
        f"**{markup.text(answer.headline[:MOST_FIRST])}**",
        " · ".join(f"[{label}]({page})" for label, page in links.items()),
    ]
    ours = _joined(top)
    room = LONGEST_DESCRIPTION - len(own) - len(END) - 2
    ours = _joined([ours, _table(answer, room - len(ours) - 2)])
    for paragraph in answer.paragraphs:
        if len(longer := _joined([ours, markup.text(paragraph)])) <= room:
            ours = longer
    return f"{ours}\n\n{END}{own}" if len(ours) <= room else old


def _joined(blocks: Sequence[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def _table(answer: Answer, room: int) -> str:
    """With as many of the best rows as fit into so many characters."""
    rows = [list(map(markup.text, cells)) for cells in zip(*answer.columns.values(), strict=True)]
    if not rows:
        return ""
    if answer.champion is not None:
        rows[answer.champion] = [cell and f"**{cell}**" for cell in rows[answer.champion]]
    lines = list(map(markup.row, rows))
    head = [markup.row(map(markup.text, answer.columns)), markup.row(["---"] * len(rows[0]))]
    more = "The report has the other {:,} variants."
    shown = {at for at in (answer.champion, answer.baseline) if at is not None}
    room -= len("\n".join([*head, *(lines[at] for at in shown), "", more]))
    for at, line in enumerate(lines):
        if at not in shown and (room := room - len(line) - 1) >= 0:
            shown.add(at)
    table = "\n".join([*head, *(lines[at] for at in sorted(shown))])
    return _joined([table, more.format(left) if (left := len(rows) - len(shown)) else ""])
