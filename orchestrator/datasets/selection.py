"""Deciding which images of a corpus go where, so that nothing held out is trained on."""

from pathlib import Path
from typing import Any

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.audit import describe_folds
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
from orchestrator.datasets.splits import (
    SHARES,
    Shares,
    Split,
    fold_shares,
    folds_of,
    is_balanced,
    make_split,
)
from orchestrator.datasets.strata import count_classes
from orchestrator.datasets.video import shuffled_frames

NONE: Indices = np.zeros(0, np.int64)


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
        given_test = self.members.get("test", NONE)
        self._restrict()
        self.everything = corpus.once_each(np.concatenate(list(self.members.values())))
        self.gallery = Gallery([corpus, *(other for other, _ in extras)])
        numbered = (
            i + start for (_, i), start in zip(extras, self.gallery.starts[1:], strict=False)
        )
        self.extra = np.concatenate([NONE, *numbered])
        """The extra sets' images, by their numbers in the gallery."""
        self.pairs: list[dict[str, str]] = []
        """The copies and overlaps between splits, for the audit."""
        self.leak: str | None = None
        """Why the given split cannot be used, and the settings that get past it."""
        own = np.unique(np.concatenate([self.held_out, *self.members.values()]))
        self.copies = Copies(self.gallery, own, options.duplicates == "exact")
        self.made = "train" in self.members and "val" not in self.members
        self.stratified = False
        """Whether a split was made by trading images between the splits to even out classes."""
        folded = options.folds and "train" in self.members
        if self.made and not (folded and "test" in self.members):
            self._make()
        elif not folded and (options.groups or options.split_seed):
            raise InputError(
                f"data.groups and data.split_seed shape a made split, and {corpus.source} has its "
                "own. Remove them, or set data.resplit=true."
            )
        self.folds: list[Split] = []
        """Each fold's `train` and `val`. `members` then has all of their images as `train`."""
        if folded:
            self._fold(np.union1d(given_test, self.members.get("test", NONE)))
        if extras:  # Only now, so that adding an extra set never changes a made split.
            self.copies = Copies(self.gallery, np.union1d(own, self.extra), self.copies.exact_only)
        if self.folds:
            self._drop_leaks_of_folds()
        else:
            self._drop_leaks(np.union1d(self.held_out, self.extra))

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
        return np.concatenate([NONE, *held])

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
        shares = {s: SHARES[s] for s in SPLITS if s == "train" or s not in self.members}
        # One class is shared out well enough by chance, and so keeps the split that it always had.
        several = count_classes(self.corpus.everything.view(self.members["train"]).truth) > 1
        self.stratified = self.options.stratify and several
        made, how = self._deal(shares, self.stratified)
        self.members |= {split: indices for split, indices in made.items() if len(indices)}
        self.held_out = np.union1d(self.held_out, self._held_out())
        ratio = ":".join(map(str, shares.values()))
        if is_balanced(made, shares) and all(map(len, made.values())):
            outcome, reason = f"{ratio} into {', '.join(shares)}", ""
        else:
            outcome = "into " + ", ".join(f"{len(made[split])} {split}" for split in shares)
            reason = f" There are too few unrelated images or groups for {ratio}."
        images = sum(map(len, made.values()))
        self.corpus.notes.append(f"Split {images} images {outcome} {how}.{reason}")

    def _fold(self, test: Indices) -> None:
        """Deal the training and validation images into folds, less the copies of `test`."""
        members, count = self.members, self.options.folds or 0
        members["train"] = self.corpus.once_each(np.r_[members["train"], members.pop("val", NONE)])
        if len(test):
            self._drop_leaks(test)
        made, how = self._deal(fold_shares(count), self.options.stratify)
        pool, sizes = members["train"], [len(val) for val in made.values()]
        if not all(sizes):
            raise InputError(
                f"data.folds: the {len(pool)} images of {self.corpus.source} hold too few "
                f"unrelated images or groups for {count} folds. Use fewer, or change data.groups."
            )
        self.folds = folds_of(made)
        self.corpus.notes.append(f"{describe_folds(sizes)} {how}.")

    def _deal(self, shares: Shares, stratify: bool) -> tuple[Split, str]:
        """The training images shared out, and words on how."""
        pool, options = self.members["train"], self.options
        settings = (shares, stratify, options.groups, options.split_seed, self.copies.exact_only)
        key = digest_of(self.gallery.digest, self.copies.used, pool, settings)
        made = cached(self.cache / "splits", key, lambda: self._split(shares, stratify))
        frames = made.pop("frames")
        how = f"(seed {options.split_seed}{', stratified' * stratify})"
        how += f", with {frames} video frames in contiguous blocks" if frames else ""
        return {split: pool[indices] for split, indices in made.items()}, how

    def _split(self, shares: Shares, stratify: bool) -> dict[str, Any]:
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
            trains = (
                pool[each["train"]] for each in ([made] if "train" in made else folds_of(made))
            )
            return any(len(shuffled_frames(gallery, t, np.setdiff1d(pool, t))) for t in trains)

        try:
            made, frames = make_split(
                names,
                prints,
                alike=alike,
                linked=linked,
                identical=identical,
                shares=shares,
                groups=self.options.groups,
                seed=self.options.split_seed,
                shuffles_video=shuffles_video,
                classes=self.corpus.everything.view(pool).truth if stratify else None,
            )
        except InputError as error:
            raise InputError(f"{self.corpus.source}: {error}") from None
        return {**made, "frames": frames}

    def _report(self, split: str, leaks: list[Leak], fate: str) -> None:
        for leak in leaks:
            file, other = self.gallery.files[leak.image], self.gallery.files[leak.original]
            message = f"{split} {leak.relation} {other}; {fate}"
            self.corpus.problems.append(Problem(leak.kind, file, None, message))
            pair = {"kind": leak.kind, "split": split, "file": file, "of": other, "fate": fate}
            self.pairs.append(pair)

    def _drop_leaks(self, held_out: Indices) -> None:
        """Drop the training images that repeat any of these."""
        notes, members = self.corpus.notes, self.members
        if {"val", "test"} <= members.keys():
            leaks = find_leaks(self.copies, members["test"], members["val"], self.cache)
            self._report("test", leaks, "kept")
            if leaks:
                notes.append(f"Test images that copy validation images: {counted(leaks)}.")
        if "train" in members:
            members["train"] = self._mended(members["train"], held_out, given=not self.made)

    def _drop_leaks_of_folds(self) -> None:
        for number, fold in enumerate(self.folds):
            held_out = np.union1d(fold["val"], self.extra)
            fold["train"] = self._mended(fold["train"], held_out, where=f" in fold {number}")

    def _mended(
        self, train: Indices, held_out: Indices, *, given: bool = False, where: str = ""
    ) -> Indices:
        """`train` without its leaks. Only a `given` split can be beyond mending."""
        notes, leaks = self.corpus.notes, find_leaks(self.copies, train, held_out, self.cache)
        if not leaks:
            return train
        found = f"training copies of held-out images{where}: {counted(leaks)}"
        own = [leak for leak in leaks if leak.original < len(self.files)]
        if self.options.duplicates == "keep":
            self._report("train", leaks, "kept")
            notes.append(f"Kept {found}. Scores are inflated.")
        elif given and (reason := why_unmendable(own, len(train))):
            self._report("train", leaks, "kept")
            self.leak = (
                f"The given split leaks, and dropping a few images cannot mend it: {reason}. To "
                "make a new split, set data.resplit=true. To accept inflated scores, set "
                "data.duplicates=keep."
            )
            notes.append(self.leak)
        elif len(leaks) == len(train):
            raise InputError(
                f"{self.corpus.source}: every training image copies or overlaps a held-out one"
                f"{where}: {counted(leaks)}. Add other images or, to accept inflated scores, set "
                "data.duplicates=keep."
            )
        else:
            self._report("train", leaks, "dropped")
            notes.append(f"Dropped {found}.")
            return np.setdiff1d(train, [leak.image for leak in leaks])
        return train
