"""Which images copy or overlap which: cheap searches propose pairs, and the pixels decide."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from orchestrator.datasets import regions
from orchestrator.datasets.alignment import SAME_PIXELS, Map, Overlay, align, turns_about_centre
from orchestrator.datasets.duplicates import (
    NEAR,
    exact_copies,
    nearest,
    similarities,
    similarity,
    turn_map,
)
from orchestrator.datasets.gallery import Gallery
from orchestrator.datasets.naming import bare, namesakes
from orchestrator.datasets.objects import backdrop_agrees, objects_differ
from orchestrator.datasets.parallel import small_images
from orchestrator.datasets.parts import Indices, pick
from orchestrator.datasets.regions import Guesses, best_of_each, guess_regions, share_inside
from orchestrator.datasets.tiles import overlapping_tiles
from orchestrator.datasets.video import FIXED_LIKENESS

KINDS = EXACT, NEAR_COPY, TURNED, CROPPED, AUGMENTED, OVERLAP, FRAME = (
    "exact copy",
    "near copy",
    "turned copy",
    "cropped copy",
    "augmented copy",
    "overlap",
    "video frame",
)
MOSTLY = 0.7
"""An image is a copy of another if this share of it lies in the other. With less, they overlap."""
MOST_NAMES = 0.6
"""If the pixels bear out this share of the shared names, the other names are trusted too."""
MAX_VERSIONS = 16
"""More images than this share a name because it is a common one, such as `image`."""
HOPS = 8
"""How many neighbours in a row an overlap is followed through."""
TRIED_WHOLE = 2
TRIED_BY_NAME = 3
"""How many proposals of each search are checked for one image, which bounds the time."""


class Bar(NamedTuple):
    """What an overlay must reach."""

    score: float
    evidence: float
    ample_evidence: float
    """With less, the backdrop must match too."""
    plain: bool
    """Whether a few shapes on a plain ground will do."""


BY_PIXELS = Bar(SAME_PIXELS, 20, 55, plain=False)
BY_NAME = Bar(0.45, 12, 28, plain=True)


class Proposal(NamedTuple):
    first: int
    second: int
    check: Callable[[], str | None]
    """Gives the kind of copy that the first is of the second, if any."""
    likely: bool = True
    """Whether it can be taken for true where a check would change no group."""


class Copies:
    def __init__(self, gallery: Gallery, used: Indices, exact_only: bool) -> None:
        self.gallery, self.used, self.exact_only = gallery, used, exact_only
        self._maps: dict[tuple[int, int], Map] = {}
        """Of the overlaps confirmed since this was last emptied."""
        self._unlike: set[int] = set()
        """Hashes of the overlays that failed, as a made split has each proposed again."""

    @small_images()
    def between(self, queries: Indices, references: Indices) -> dict[int, tuple[int, str]]:
        """For each query that copies or overlaps a reference, one such reference and the kind."""
        found: dict[int, tuple[int, str]] = {}
        self._maps = {}

        def check_all(proposals: Iterator[Proposal]) -> None:
            for first, second, check, _ in proposals:
                if first not in found and (kind := check()):
                    found[first] = second, kind

        check_all(self._proposals(queries, references))
        if self.exact_only:
            return found
        # An overlap that is found shows where the reference lies for that image's neighbours too.
        onward = regions.direct(self._guesses, self.used, references)
        for _ in range(HOPS):
            rest = np.setdiff1d(queries, list(found))
            check_all(self._in_part(regions.indirect(self._guesses, rest, onward)))
            if not self._maps:
                break
            onward, self._maps = regions.confirmed(self._maps), {}
        for first, second in self._vouched(
            queries, references, lambda a, b: a in found and found[a][0] == b
        ):
            found.setdefault(first, (second, AUGMENTED))
        return found

    @small_images()
    def among(self, images: Indices) -> Indices:
        """(P, 2) pairs that connect the images with their copies and with what they overlap."""
        from scipy.cluster.hierarchy import DisjointSet  # Slow to import.

        joined, pairs = DisjointSet(images.tolist()), []
        refused = set()
        for first, second, check, likely in self._proposals(images, images):
            if joined.connected(first, second):
                # It changes no group, so it is not checked, but it shows where a cut would hurt.
                pairs += [(first, second)] * likely
            elif (second, first) not in refused and check():
                joined.merge(first, second)
                pairs.append((first, second))
            else:
                refused.add((first, second))
        if not self.exact_only:
            pairs += self._vouched(images, images, joined.connected)
        return np.array(pairs, np.int64).reshape(-1, 2)

    def _proposals(self, queries: Indices, references: Indices) -> Iterator[Proposal]:
        """The surest kinds first."""
        for first, second in exact_copies(self.gallery.contents, queries, references).tolist():
            yield Proposal(first, second, lambda: EXACT)
        if self.exact_only or not len(queries) or not len(references):
            return
        yield from self._whole(queries, references)
        yield from self._by_name(queries, references)
        for first, second in overlapping_tiles(self.gallery, queries, references).tolist():
            yield Proposal(first, second, lambda: OVERLAP)
        yield from self._in_part(regions.direct(self._guesses, queries, references))

    def _differ(self, first: int, second: int, overlay: Overlay) -> bool:
        return objects_differ(self.gallery.objects(first), self.gallery.objects(second), overlay)

    def _whole(self, queries: Indices, references: Indices) -> Iterator[Proposal]:
        """Images that look the same as they stand, or after a flip or quarter turn."""
        prints = self.gallery.fingerprints
        pairs = np.vstack(
            [nearest(prints, queries, references), self._same_layout(queries, references)]
        )
        first, second = np.divmod(np.unique(pairs @ [len(prints), 1]), len(prints))
        cosines = similarities(prints, first, second)
        turns, cosines = cosines.argmax(axis=0), cosines.max(axis=0)
        best = best_of_each(first, cosines, TRIED_WHOLE)
        for at in best[cosines[best] >= NEAR]:
            a, b = int(first[at]), int(second[at])
            yield Proposal(a, b, partial(self._check_whole, a, b, int(turns[at])))

    def _check_whole(self, first: int, second: int, turn: int) -> str | None:
        thumbnail = self.gallery.thumbnail
        overlay = Overlay.of(thumbnail(first), thumbnail(second), turn_map(turn))
        if self._differ(first, second, overlay):
            return None
        return TURNED if turn else NEAR_COPY

    def _same_layout(self, queries: Indices, references: Indices) -> Indices:
        """Pairs whose boxes lie alike. On a fixed camera only this singles out a copy."""
        image, boxes, _ = self.gallery.boxes
        # Whole numbers that no flip or quarter turn changes.
        spread = (np.rint(np.abs(boxes - 0.5) * 2**12) ** 2).sum(axis=1)
        keys = np.bincount(image, spread, len(self.gallery.names))
        ordered = references[np.argsort(keys[references], kind="stable")]
        position = np.searchsorted(keys[ordered], keys[queries])
        pairs = np.vstack(
            [
                np.column_stack([queries, ordered.take(position + offset, mode="clip")])
                for offset in (-1, 0, 1)
            ]
        )
        a, b = keys[pairs.T]
        return pairs[(pairs[:, 0] != pairs[:, 1]) & (np.abs(a - b) < a / 100)]

    @cached_property
    def _guesses(self) -> Guesses:
        return guess_regions(self.gallery, self.used)

    def _in_part(self, guesses: Guesses) -> Iterator[Proposal]:
        in_place = similarity(self.gallery.fingerprints, guesses.first, guesses.second)
        moved = np.abs(guesses.maps - np.eye(3)).max(axis=(1, 2)) > 0.15
        # Images that look the same as they stand are for `_whole` to judge. If they look much the
        # same and also fit somewhere else, they show one backdrop whose pattern repeats.
        guesses = guesses.at(in_place < np.where(moved, FIXED_LIKENESS, NEAR))
        for a, b, votes, guess in zip(*guesses, strict=True):
            yield Proposal(int(a), int(b), partial(self._check_part, a, b, guess), bool(votes > 2))

    def _check_part(self, first: int, second: int, guess: Map) -> str | None:
        onto = self._confirmed(first, second, guess, BY_PIXELS)
        if onto is None:
            return None
        self._maps[first, second] = onto
        if share_inside(onto[None])[0] < MOSTLY:
            return OVERLAP
        upright = min(onto[0, 0], onto[1, 1]) > 10 * max(abs(onto[0, 1]), abs(onto[1, 0]))
        return CROPPED if upright else TURNED

    def _confirmed(self, first: int, second: int, guess: Map, bar: Bar) -> Map | None:
        """The map near the guess under which the two show the same pixels and objects, if any."""
        # The image that covers more ground has the coarser thumbnail, and is laid below.
        swap = abs(np.linalg.det(guess)) < 1
        below, above = (second, first) if swap else (first, second)
        thumbnail = self.gallery.thumbnail
        guess = np.linalg.inv(guess) if swap else guess
        if (key := hash((below, above, guess.astype(np.float32).tobytes(), bar))) in self._unlike:
            return None
        overlay, score = align(thumbnail(below), thumbnail(above), guess, bar.plain)
        if score < bar.score or (evidence := overlay.evidence(score)) < bar.evidence:
            self._unlike.add(key)
            return None
        doubtful = evidence < bar.ample_evidence
        if doubtful and not backdrop_agrees(self.gallery.objects(below), overlay, bar.plain):
            return None
        if self._differ(below, above, overlay):
            return None
        return np.linalg.inv(overlay.map) if swap else overlay.map

    @cached_property
    def _namesakes(self) -> list[Indices]:
        return [self.used[group] for group in namesakes(pick(self.gallery.names, self.used))]

    def _named_pairs(
        self, queries: Indices, references: Indices
    ) -> Iterator[list[tuple[int, int]]]:
        """For each name that queries and references share, a few pairs for each query."""
        asking, asked = set(queries.tolist()), set(references.tolist())
        for group in (group.tolist() for group in self._namesakes):
            originals = [index for index in group if index in asked][:TRIED_BY_NAME]
            if pairs := [(a, b) for a in group if a in asking for b in originals if a != b]:
                yield pairs

    def _by_name(self, queries: Indices, references: Indices) -> Iterator[Proposal]:
        """Names can coincide, so at first they only lower the bar for the pixels."""
        for a, b in chain.from_iterable(self._named_pairs(queries, references)):
            yield Proposal(a, b, partial(self._check_name, a, b), False)

    def _vouched(
        self, queries: Indices, references: Indices, related: Callable[[int, int], bool]
    ) -> list[tuple[int, int]]:
        """Namesakes that may be too altered to match, where the pixels have borne out the name:
        for another version of the same image, or for most of the names that the two sides share."""
        names, given = self.gallery.names, not np.array_equal(queries, references)
        groups = [
            apart
            for pairs in self._named_pairs(queries, references)
            # A made split keeps one folder's versions together anyway, so they prove nothing.
            if (apart := [(a, b) for a, b in pairs if given or bare(names[a]) != bare(names[b])])
            and len({a for a, _ in pairs}) <= MAX_VERSIONS
        ]
        proven = [pairs for pairs in groups if any(related(*pair) for pair in pairs)]
        trusted = groups if len(proven) >= max(5, MOST_NAMES * len(groups)) else proven
        return list(chain.from_iterable(trusted))

    def _check_name(self, first: int, second: int) -> str | None:
        thumbnails = self.gallery.thumbnail(first), self.gallery.thumbnail(second)
        for guess in turns_about_centre(*thumbnails, *self.gallery.sizes[[first, second]]):
            if self._confirmed(first, second, guess, BY_NAME) is not None:
                return AUGMENTED
        return None
