"""The images of one split that repeat another's, and whether dropping them mends the split."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.datasets.cache import cached
from orchestrator.datasets.copies import FRAME, KINDS, OVERLAP, Copies
from orchestrator.datasets.parts import Indices, digest_of
from orchestrator.datasets.video import shuffled_frames

FEW = 5
"""This many training images, or a third of them, can always be dropped while some remain."""
PLENTY = 1.5
"""More can be if this many remain for each held-out image that was repeated."""


class Leak(NamedTuple):
    image: int
    original: int
    kind: str

    @property
    def relation(self) -> str:
        phrases = {OVERLAP: "image that overlaps", FRAME: "frame of the same video as"}
        return phrases.get(self.kind, "copy of")


def find_leaks(copies: Copies, queries: Indices, references: Indices, cache: Path) -> list[Leak]:
    """Each query that copies or overlaps a reference, or shares a shuffled video with one."""

    def search() -> dict[str, Any]:
        found = copies.between(queries, references)
        if not copies.exact_only:
            own = references[references < copies.gallery.starts[1]]
            for frame, other in shuffled_frames(copies.gallery, queries, own).tolist():
                found.setdefault(frame, (other, FRAME))
        return {"leaks": [(image, *found[image]) for image in sorted(found)]}

    key = digest_of(copies.gallery.digest, copies.used, copies.exact_only, queries, references)
    return [Leak(*leak) for leak in cached(cache / "copies", key, search)["leaks"]]


def counted(leaks: Sequence[Leak]) -> str:
    """As in `13 (12 exact, 1 near)`."""
    counts = Counter(leak.kind for leak in leaks)
    words = {OVERLAP: "overlapping", FRAME: "from a video split at random"}
    kinds = (f"{counts[k]} {words.get(k, k.removesuffix(' copy'))}" for k in KINDS if counts[k])
    return f"{len(leaks)} ({', '.join(kinds)})"


def why_unmendable(leaks: Sequence[Leak], training: int) -> str | None:
    """None if dropping the leaks from this many training images leaves a fair training set.

    Dropping a copy loses nothing, so any number may go while plenty of other images remain. An
    overlapping image or a video frame also shows something of its own, so at most half may be such.
    """
    remaining = training - len(leaks)
    few = len(leaks) <= max(FEW, training // 3)
    in_part = sum(leak.kind in (OVERLAP, FRAME) for leak in leaks)
    plenty = remaining >= PLENTY * len({leak.original for leak in leaks})
    if remaining and (few or (plenty and 2 * in_part <= training)):
        return None
    return f"of {training} training images, {counted(leaks)} repeat held-out images"
