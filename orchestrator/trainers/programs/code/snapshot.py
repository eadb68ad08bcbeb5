"""A program's files as they were when the sweep began."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nets.errors import InputError
from nets.usercode.snapshot import MAX_BYTES, Code
from orchestrator.release import PACKAGES, ROOT
from orchestrator.study.identity import digest
from orchestrator.trainers.programs.code.files import (
    MOST_FILES,
    SMALL_BYTES,
    TINY_BYTES,
    File,
    Files,
)
from orchestrator.trainers.programs.code.kinds import (
    CARRIED,
    holds_credentials,
    is_code,
    is_note,
    is_source,
)
from orchestrator.trainers.programs.code.search import Search

VERSION = "'s version"
"""Follows a library's name in a manifest."""
DATA_BYTES = 20 << 20
"""Of the data files, the smallest are copied up to this much in all."""
MOST_SENT, SENT_BYTES = 100, 2 << 30
"""Beyond these, the files that are not copied must be on every node."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Snapshot:
    """Paths are absolute, as on the machine that took it."""

    folder: Path
    """The study's."""
    files: Mapping[Path, File]
    copies: Mapping[Path, bytes]
    names: Mapping[Path, str]
    """For each file, one that stays the same when the project is moved."""
    manifest: Mapping[str, str]
    """What counts: files' checksums and libraries' versions, by name."""
    libraries: Mapping[str, str]
    installed: Mapping[str, Sequence[Path]]
    named: frozenset[Path]
    """The files that the arguments and settings name themselves."""
    live: frozenset[Path]
    """The files that the program reads where they are, and not from a copy."""
    sent: frozenset[Path]
    """The large files that go through the storage to nodes that lack them."""
    watched: frozenset[Path]
    """Files and folders outside the copy, to which the program may write."""
    outputs: Mapping[Path, str]
    """What its runs write, each with the checksum that it had before they first did, or ""."""
    results: frozenset[Path]
    """The folders that it names and that seem to hold results."""
    too_large: Sequence[Path]

    @cached_property
    def digest(self) -> str:
        return digest(self.manifest)

    def portable(self) -> dict[str, Path]:
        """The files to take to another machine, by their paths from the study's folder there."""
        installed = [place for places in self.installed.values() for place in places]
        ours = [place for place in installed if place.parent == ROOT and place.name in PACKAGES]
        found = {}
        for path in self.copies.keys() | self.sent:
            if not (self.names[path].startswith("/") or any(map(path.is_relative_to, ours))):
                found[os.path.relpath(path, self.folder)] = path
        # The other machine's interpreter does not know where these are installed.
        for name, places in self.installed.items():
            for place in (place for place in places if place not in ours):
                for path in filter(lambda path: path.is_relative_to(place), self.files):
                    top = place.name if path == place else name
                    found[str(Path(CARRIED, top, path.relative_to(place)))] = path
                    if not path.is_relative_to(self.folder):
                        found.pop(os.path.relpath(path, self.folder), None)
        return found

    def code(self) -> Code:
        files = {self.kept_name(path): content for path, content in self.copies.items()}
        return Code(files, self.libraries)

    def shared_code(self) -> Code:
        """The copies that are kept with a trial, and so go to MLflow."""
        files = {
            name: content
            for name, content in self.code().files.items()
            if not holds_credentials(Path(name), content[:TINY_BYTES])
        }
        return Code(files, self.libraries)

    def kept_name(self, path: Path) -> str:
        """A relative path that stays within its folder."""
        return self.names[path].replace("../", "outside/").lstrip("/")


def take(
    search: Search, files: Files, written: Mapping[Path, str], listed: Sequence[str] | None
) -> Snapshot:
    """Of what `search` found. `listed` is `trainer.code`, which then alone counts."""
    outputs = {path: written[path] for path in search.outputs}
    chosen = None if listed is None else set(_listed(listed, search.folder, files))
    found = {path: files.file(path) for path in sorted(search.found | (chosen or set()))}
    copies = {path: files.content(path) for path in _to_copy(found, search.named)}
    # A command is given the copy of any code that it names, even by an absolute path.
    paths = [*found, *outputs]
    direct = {path for path in paths if not search.absolute.isdisjoint([path, *path.parents])}
    direct -= {path for path in search.named if is_code(path)}
    names = {path: _name(path, search, path in direct) for path in paths}
    if chosen is None:
        counted = {path: file.checksum for path, file in found.items()} | outputs
        manifest = {names[path]: checksum for path, checksum in counted.items() if checksum}
        manifest |= {name + VERSION: version for name, version in search.modules.libraries.items()}
    else:
        manifest = {names[path]: found[path].checksum for path in chosen}
    live = frozenset(
        (direct | (found.keys() - copies.keys())) & (found.keys() if chosen is None else chosen)
    )
    linked = {each for each in search.folders if any(path.is_relative_to(each) for path in live)}
    watched = (search.absolute | search.absent | linked | live) - search.too_large - outputs.keys()
    large = found.keys() - copies.keys() - direct
    few = len(large) <= MOST_SENT and sum(found[path].size for path in large) <= SENT_BYTES
    return Snapshot(
        folder=search.folder,
        files=found,
        copies=copies,
        names=names,
        manifest=dict(sorted(manifest.items())),
        libraries=search.modules.libraries,
        installed=search.modules.installed,
        named=frozenset(search.named & found.keys()),
        live=live,
        sent=frozenset(large if few else ()),
        watched=frozenset(watched if chosen is None else live),
        outputs=outputs,
        results=frozenset(search.results - search.absolute),
        too_large=sorted(search.too_large) if chosen is None else [],
    )


def _listed(patterns: Sequence[str], folder: Path, files: Files) -> Iterable[Path]:
    for pattern in patterns:
        too_many = InputError(
            f"trainer.code: '{pattern}' has over {MOST_FILES:,} files. Narrow it."
        )
        if (matches := files.matching(folder, os.path.expanduser(pattern))) is None:  # noqa: PTH111
            raise too_many
        if not matches:
            raise InputError(
                f"trainer.code: nothing matches '{pattern}' in {folder}. Correct or remove it."
            )
        for match in matches:
            if (below := [match] if files.is_file(match) else files.below(match)) is None:
                raise too_many
            wanted = (path for path in below if path == match or not is_note(path))
            yield from (path for path in wanted if not files.is_study(path))


def _to_copy(found: Mapping[Path, File], named: Iterable[Path]) -> list[Path]:
    """All source code, then what was named, then configuration, then data, while there is room."""
    small = [path for path, file in found.items() if file.size <= SMALL_BYTES]
    chosen = list(filter(is_source, small))
    if sum(found[path].size for path in chosen) > MAX_BYTES - DATA_BYTES:
        raise InputError(
            f"the program has over {(MAX_BYTES - DATA_BYTES) >> 20} MiB of source code, such as "
            f"{max(chosen, key=lambda path: found[path].size)}. Install it as a released package."
        )
    room, first = DATA_BYTES, set(named)
    rest = (path for path in small if not is_source(path))
    for path in sorted(rest, key=lambda p: (p not in first, not is_code(p), found[p].size)):
        if found[path].size <= room:
            room -= found[path].size
            chosen.append(path)
    return chosen


def _name(path: Path, search: Search, absolute: bool) -> str:
    if search.around.holds(path):
        return path.relative_to(search.folder).as_posix()
    for name, places in search.modules.installed.items():
        for place in places:
            if path == place:
                return f"installed/{path.name}"
            if path.is_relative_to(place):
                return f"installed/{name}/{path.relative_to(place).as_posix()}"
    return str(path) if absolute else os.path.relpath(path, search.folder)
