"""Deciding which images of a corpus go where, so that nothing held out is trained on."""

from pathlib import Path

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.corpus import Corpus
from orchestrator.datasets.duplicates import exact_copies, near_copies
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.options import SPLITS, DataOptions
from orchestrator.datasets.parts import Indices, pick
from orchestrator.datasets.problems import Problem
from orchestrator.datasets.splits import SHARES, make_split


class Selection:
    """The ascending corpus indices of each split. Its steps add to the corpus's notes."""

    def __init__(self, corpus: Corpus, options: DataOptions, cache: Path) -> None:
        self.corpus, self.options, self.cache = corpus, options, cache
        self.files = corpus.everything.pool.files
        self.members = self._given()
        self.held_out = self._held_out()
        self._restrict()
        self.everything = corpus.once_each(np.concatenate(list(self.members.values())))
        self.made = "train" in self.members and "val" not in self.members
        if self.made:
            self._make()
        elif options.groups or options.split_seed:
            raise InputError(
                f"data.groups and data.split_seed shape a made split, and {corpus.source} has its "
                "own. Remove them, or set data.resplit=true."
            )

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
        pool = self.members["train"]
        splits = [split for split in SPLITS if split == "train" or split not in self.members]
        copies = np.searchsorted(pool, np.vstack(self._copies(pool, pool, [])))
        try:
            made, frames = make_split(
                pick(self.corpus.everything.truth.names, pool),
                self.corpus.fingerprints[pool],
                copies,
                splits,
                self.options.groups,
                self.options.split_seed,
            )
        except InputError as error:
            raise InputError(f"{self.corpus.source}: {error}") from None
        self.members |= {split: pool[indices] for split, indices in made.items() if len(indices)}
        self.held_out = np.union1d(self.held_out, self._held_out())
        ratio = ":".join(str(SHARES[split]) for split in splits)
        video = f", with {frames} video frames in contiguous blocks" if frames else ""
        self.corpus.notes.append(
            f"Split {len(pool)} images {ratio} into {', '.join(splits)} "
            f"(seed {self.options.split_seed}){video}."
        )

    def _copies(
        self, queries: Indices, references: Indices, extras: list[tuple[Corpus, Indices]]
    ) -> tuple[Indices, Indices]:
        """Exact and near pairs. Images of `extras` are references too, numbered after our own."""
        contents = list(self.corpus.everything.pool.contents)
        prints = [self.corpus.fingerprints]
        for corpus, indices in extras:
            references = np.concatenate([references, len(contents) + np.arange(len(indices))])
            contents += pick(corpus.everything.pool.contents, indices)
            prints.append(corpus.fingerprints[indices])
        exact = exact_copies(contents, queries, references)
        if self.options.duplicates == "exact" or not len(references):
            return exact, exact[:0]
        stacked = np.vstack(prints) if extras else prints[0]
        return exact, near_copies(contents, stacked, queries, references, self.cache)

    def _report_copies(
        self, split: str, references: Indices, extras: list[tuple[Corpus, Indices]], fate: str
    ) -> tuple[list[int], str]:
        """The split's images that copy a reference, and a phrase that counts them."""
        files = [*self.files, *(f for c, i in extras for f in pick(c.everything.pool.files, i))]
        exact, near = (
            dict(p.tolist()) for p in self._copies(self.members[split], references, extras)
        )
        copies = near | exact
        for copy, original in sorted(copies.items()):
            kind = "exact copy" if copy in exact else "near copy"
            message = f"{split} copy of {files[original]}; {fate}"
            self.corpus.problems.append(Problem(kind, files[copy], None, message))
        return list(copies), f"{len(exact)} exact, {len(copies) - len(exact)} near"

    def drop_leaks(self, extras: list[tuple[Corpus, Indices]]) -> None:
        """Drop training copies of validation and test images, and of the extra sets' images."""
        notes = self.corpus.notes
        if {"val", "test"} <= self.members.keys():
            copies, counts = self._report_copies("test", self.members["val"], [], "kept")
            if copies:
                notes.append(f"Test images that copy validation images: {len(copies)} ({counts}).")
        if "train" not in self.members:
            return
        keep = self.options.duplicates == "keep"
        fate = "kept" if keep else "dropped"
        copies, counts = self._report_copies("train", self.held_out, extras, fate)
        if not copies:
            return
        found = f"training copies of held-out images: {len(copies)} ({counts})"
        notes.append(f"Kept {found}. Scores are inflated." if keep else f"Dropped {found}.")
        if not keep:
            self.members["train"] = np.setdiff1d(self.members["train"], copies)
        if not len(self.members["train"]):
            raise InputError(
                f"{self.corpus.source}: every training image copies a held-out one ({counts}). "
                "Separate the splits and extra sets or, for a fixed camera, set "
                "data.duplicates=exact."
            )
