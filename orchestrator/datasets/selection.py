"""Deciding which images of a corpus go where, so that nothing held out is trained on."""

from pathlib import Path
from typing import Any

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.cache import cached
from orchestrator.datasets.copies import Copies
from orchestrator.datasets.corpus import Corpus
from orchestrator.datasets.duplicates import exact_copies, lookalikes
from orchestrator.datasets.gallery import Gallery
from orchestrator.datasets.leaks import Leak, counted, find_leaks, why_unmendable
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.naming import has_versions, namesakes
from orchestrator.datasets.options import SPLITS, DataOptions
from orchestrator.datasets.parts import Indices, digest_of, pick
from orchestrator.datasets.problems import Problem
from orchestrator.datasets.splits import SHARES, Split, is_balanced, make_split
from orchestrator.datasets.video import shuffled_frames


class Selection:
    """The ascending corpus indices of each split. Its steps add to the corpus's notes."""

    def __init__(
        self,
        corpus: Corpus,
        extras: list[tuple[Corpus, Indices]],
        options: DataOptions,
        cache: Path,
    ) -> None:
        self.corpus, self.options, self.cache = corpus, options, cache
        self.files = corpus.everything.pool.files
        self.members = self._given()
        self.held_out = self._held_out()
        self._restrict()
        self.everything = corpus.once_each(np.concatenate(list(self.members.values())))
        self.gallery = Gallery([corpus, *(other for other, _ in extras)])
        numbered = (
            i + start for (_, i), start in zip(extras, self.gallery.starts[1:], strict=False)
        )
        self.extra = np.concatenate([np.zeros(0, np.int64), *numbered])
        """The extra sets' images, by their numbers in the gallery."""
        self.pairs: list[dict[str, str]] = []
        """The copies and overlaps between splits, for the audit."""
        self.leak: str | None = None
        """Why the given split cannot be used, and the settings that get past it."""
        own = np.unique(np.concatenate([self.held_out, *self.members.values()]))
        self.copies = Copies(self.gallery, own, options.duplicates == "exact")
        self.made = "train" in self.members and "val" not in self.members
        if self.made:
            self._make()
        elif options.groups or options.split_seed:
            raise InputError(
                f"data.groups and data.split_seed shape a made split, and {corpus.source} has its "
                "own. Remove them, or set data.resplit=true."
            )
        if extras:  # Only now, so that adding an extra set never changes a made split.
            self.copies = Copies(self.gallery, np.union1d(own, self.extra), self.copies.exact_only)
        self._drop_leaks()

    def _given(self) -> dict[str, Indices]:
        """A dataset without splits is all `train` until a split is made."""
        usable, given = self.corpus.usable, self.corpus.given[self.corpus.usable]
        if self.options.resplit or (given == "").all():
            return {"train": self.corpus.once_each(usable)}
        if outside := pick(self.files, usable[given == ""]):
            self.corpus.problems.extend(Problem("in no split", f, None, "unused") for f in outside)
            self.corpus.notes.append(f"{len(outside)} images are in no split and are not used.")
        return {split: usable[given == split] for split in SPLITS if (given == split).any()}

    def _held_out(self) -> Indices:
        held = [indices for split, indices in self.members.items() if split != "train"]
        return np.concatenate([np.zeros(0, np.int64), *held])

    def _restrict(self) -> None:
        if not self.options.subset:
            return
        index = NameIndex(self.files)
        listed = [
            i for file in self.options.subset for i in index.listed(file, self.corpus.problems)
        ]
        kept = {split: np.intersect1d(indices, listed) for split, indices in self.members.items()}
        if not any(map(len, kept.values())):
            raise InputError(f"{self.options.subset[0]}: names only images that are in no split.")
        for split, indices in kept.items():
            if len(indices):
                count = f"{len(indices)} of {len(self.members[split])}"
                where = f" in {split}" if len(kept) > 1 else ""
                self.corpus.notes.append(f"The subset keeps {count} images{where}.")
                self.members[split] = indices
            else:
                self.corpus.notes.append(
                    f"The subset names no image in {split}, which stays whole."
                )

    def _make(self) -> None:
        pool, options = self.members["train"], self.options
        splits = [split for split in SPLITS if split == "train" or split not in self.members]
        settings = (splits, options.groups, options.split_seed, self.copies.exact_only)
        key = digest_of(self.gallery.digest, self.copies.used, pool, settings)
        made = cached(self.cache / "splits", key, lambda: self._split(splits))
        frames = made.pop("frames")
        self.members |= {split: pool[indices] for split, indices in made.items() if len(indices)}
        self.held_out = np.union1d(self.held_out, self._held_out())
        ratio = ":".join(str(SHARES[split]) for split in splits)
        if is_balanced(made) and all(map(len, made.values())):
            outcome, reason = f"{ratio} into {', '.join(splits)}", ""
        else:
            outcome = "into " + ", ".join(f"{len(made[split])} {split}" for split in splits)
            reason = f" There are too few unrelated images or groups for {ratio}."
        video = f", with {frames} video frames in contiguous blocks" if frames else ""
        self.corpus.notes.append(
            f"Split {len(pool)} images {outcome} (seed {options.split_seed}){video}.{reason}"
        )

    def _split(self, splits: list[str]) -> dict[str, Any]:
        """Each split's positions among the training images, and the count of frames."""
        pool, gallery = self.members["train"], self.gallery
        names, prints = pick(gallery.names, pool), gallery.fingerprints[pool]
        identical = pool.searchsorted(exact_copies(gallery.contents, pool, pool))
        if self.copies.exact_only:
            versions = [[i for i in group if has_versions(names[i])] for group in namesakes(names)]
            pairs = [(group[0], index) for group in versions for index in group]
            alike, linked = identical, np.array(pairs, np.int64).reshape(-1, 2)
        else:
            alike, linked = lookalikes(prints), pool.searchsorted(self.copies.among(pool))

        def shuffles_video(made: Split) -> bool:
            train = pool[made["train"]]
            return len(shuffled_frames(gallery, train, np.setdiff1d(pool, train))) > 0

        try:
            made, frames = make_split(
                names,
                prints,
                alike=alike,
                linked=linked,
                identical=identical,
                splits=splits,
                groups=self.options.groups,
                seed=self.options.split_seed,
                shuffles_video=shuffles_video,
            )
        except InputError as error:
            raise InputError(f"{self.corpus.source}: {error}") from None
        return {**made, "frames": frames}

    def _report(self, split: str, leaks: list[Leak], fate: str) -> None:
        for leak in leaks:
            file, other = self.gallery.files[leak.image], self.gallery.files[leak.original]
            message = f"{split} {leak.relation} {other}; {fate}"
            self.corpus.problems.append(Problem(leak.kind, file, None, message))
            self.pairs.append({"kind": leak.kind, "split": split, "file": file, "of": other})

    def _drop_leaks(self) -> None:
        """Drop training images that repeat validation, test or extra-set images."""
        notes, members = self.corpus.notes, self.members
        if {"val", "test"} <= members.keys():
            leaks = find_leaks(self.copies, members["test"], members["val"], self.cache)
            self._report("test", leaks, "kept")
            if leaks:
                notes.append(f"Test images that copy validation images: {counted(leaks)}.")
        if "train" not in members:
            return
        train, held_out = members["train"], np.union1d(self.held_out, self.extra)
        leaks = find_leaks(self.copies, train, held_out, self.cache)
        if not leaks:
            return
        found = f"training copies of held-out images: {counted(leaks)}"
        own = [leak for leak in leaks if leak.original < len(self.files)]
        if self.options.duplicates == "keep":
            self._report("train", leaks, "kept")
            notes.append(f"Kept {found}. Scores are inflated.")
        elif not self.made and (reason := why_unmendable(own, len(train))):
            self._report("train", leaks, "kept")
            self.leak = (
                f"The given split leaks, and dropping a few images cannot mend it: {reason}. To "
                "make a new split, set data.resplit=true. To accept inflated scores, set "
                "data.duplicates=keep."
            )
            notes.append(self.leak)
        elif len(leaks) == len(train):
            raise InputError(
                f"{self.corpus.source}: every training image copies or overlaps a held-out one: "
                f"{counted(leaks)}. Add other images or, to accept inflated scores, set "
                "data.duplicates=keep."
            )
        else:
            self._report("train", leaks, "dropped")
            notes.append(f"Dropped {found}.")
            members["train"] = np.setdiff1d(train, [leak.image for leak in leaks])
