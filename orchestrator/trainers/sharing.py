"""Which of a program's files are its code, and may be handed on with a report."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from orchestrator.trainers.programs.code.files import SMALL_BYTES
from orchestrator.trainers.programs.code.kinds import is_code, is_note, is_source, suffix

MOST_TEXT_BYTES = 64 << 10
"""A larger JSON or text file is taken for data."""
MOST_TEXTS = 16
"""So are more of them than this in one folder, which are probably labels."""
DATA_FOLDERS = {
    *("data", "dataset", "datasets", "labels", "annotations", "images"),
    *("train", "val", "valid", "test"),
}


def data_among(files: Mapping[str, Path]) -> set[str]:
    """The names of those that seem to be data or weights. Names are from the study's folder."""
    texts = Counter(path.parent for path in files.values() if _is_text(path))

    def is_data(name: str, path: Path) -> bool:
        if not _is_text(path):
            return not (is_code(path) and (is_source(path) or path.stat().st_size <= SMALL_BYTES))
        if path.stat().st_size > MOST_TEXT_BYTES or texts[path.parent] > MOST_TEXTS:
            return True
        words = {part.lower() for part in (*Path(name).parent.parts, path.stem)}
        return bool(path.suffix and words & DATA_FOLDERS)

    return {name for name, path in files.items() if is_data(name, path)}


def _is_text(path: Path) -> bool:
    """Of a kind that may hold settings or class names, but also a dataset."""
    plain = suffix(path) in ("", ".txt", ".json", ".names", ".typed", ".j2", ".jinja")
    return (plain or is_note(path)) and not is_source(path)
