"""Following a program's arguments to all the files that it may run or read.

A missed file would give stale results, and one too many only retrains. So in doubt it counts.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from orchestrator.trainers.programs.code import kinds
from orchestrator.trainers.programs.code.files import Files, normal
from orchestrator.trainers.programs.code.mentions import Mentions
from orchestrator.trainers.programs.code.modules import Modules
from orchestrator.trainers.programs.code.surroundings import Surroundings
from orchestrator.trainers.programs.interpreter import Interpreter

MOST_WATCHED = 2000
_MODULE = re.compile(r"([^\W\d]\w*(?:\.[^\W\d]\w*)*)(:[\w.]+)?")
_FILE_NAME = re.compile(r"[\w./-]+\.[A-Za-z]\w{0,10}")
_INPUTS = re.compile(r"(?i)(data|dataset|conf|config|cfg|weight|asset|resource|lib|src|common)s?")
_PATTERN = re.compile(r"[^*]*[^*/]/.*|.*\.\w+")
"""One that says where its files are, or how they end. Others are mostly messages."""


class Search:
    """`folder` is the study's. `ignored` are files and folders that never count, and `written`
    those that the program's runs write. Without `guess`, texts in files name nothing."""

    def __init__(
        self,
        folder: Path,
        files: Files,
        interpreter: Interpreter,
        ignored: Collection[Path] = (),
        written: Collection[Path] = (),
        guess: bool = True,
    ) -> None:
        self.folder, self._files = folder, files
        self.around, self.modules = Surroundings(folder, ignored), Modules(files, interpreter)
        self._written, self._guess = written, guess
        self.found: set[Path] = set()
        self.named: set[Path] = set()
        """The files that the arguments and settings name themselves."""
        self.outputs: set[Path] = set()
        """Those of `written` that would otherwise have counted."""
        self.absolute: set[Path] = set()
        """What is named by an absolute path, and so is not read from the snapshot."""
        self.absent: set[Path] = set()
        """What is named and is not there, or is empty. Runs may be about to write it."""
        self.folders: set[Path] = set()
        """Those whose files all count."""
        self.results: set[Path] = set()
        """Those in which a file counts only by its whole name."""
        self.too_large: set[Path] = set()
        self._roots, self._bases = {folder}, {folder}
        """Where imports start from, and where relative paths do."""
        self._beside: set[str] = set()
        """The texts of the files that reach above the study's folder."""
        self._arguments: set[str] = set()
        self._imports: set[str] = set()
        self._texts: set[str] = set()
        self._tried: dict[Path, set[str]] = defaultdict(set)
        self._sought: dict[str, tuple[list[Path], bool]] = {}
        self._to_read, self._done = set[Path](), set[Path]()
        self._edits_path = False

    def follow(self, start: Mentions, arguments: Iterable[str]) -> None:
        """`start` is what the command mentions, and `arguments` are whole ones and settings."""
        self._arguments = set(arguments)
        for text in sorted(self._arguments):
            if self._files.is_file(path := self._path(self.folder, text)):
                self.named.add(path)
                self._add(path, exact=True)
            self._texts.add(text)
        self._take(start, self.folder / "command")
        growing = (self._roots, self._bases, self._imports, self._texts)
        sizes = None
        while sizes != (sizes := [len(each) for each in growing]):
            self._resolve()
            while unread := self._to_read - self._done:
                self._done |= unread
                for path in sorted(unread):
                    self._read(path)

    def _read(self, path: Path) -> None:
        found = self._files.mentions(path)
        if not self._guess:
            found = Mentions(imports=found.imports)
        elif any(map(path.is_relative_to, self._packages_elsewhere())):
            # All of such a package counts already. It may still read the study's files.
            self._imports |= {name for name in found.imports if name[0] != "."}
            self._texts |= set(filter(_FILE_NAME.fullmatch, found.texts))
            return
        self._take(found, path)

    def _add_base(self, folder: Path) -> None:
        # A project in the home folder may have its shared code beside it.
        if folder not in self.around.common or folder == self.folder.parent != Path(folder.anchor):
            self._bases.add(folder)

    def _packages_elsewhere(self) -> Iterator[Path]:
        places = (place for places in self.modules.installed.values() for place in places)
        return (p for p in places if self._files.is_folder(p) and not self.around.holds(p))

    def _take(self, found: Mentions, path: Path) -> None:
        for name in found.imports:
            if level := len(name) - len(name.lstrip(".")):
                self._import(normal(path.joinpath(*[".."] * level)), name[level:])
            else:
                self._imports.add(name)
        self._texts |= {text for text in found.texts if "*" not in text or _PATTERN.fullmatch(text)}
        # Credentials are often given as a JSON file. They are renewed, and decide no result.
        variables = (name for name in found.texts | found.variables if "CREDENTIAL" not in name)
        values = (os.environ.get(name, "") for name in variables)
        self._texts |= {value for value in values if kinds.is_code(Path(value))}
        if found.texts:
            self._add_base(path.parent)
        for folder in (above := path.parents[1 : found.levels_up + 1]):
            self._add_base(folder)
        if any(each in self.around.above for each in above) or ".." in found.texts:
            self._beside |= found.texts
        self._edits_path |= found.edits_path
        if found.loads_code:
            for folder in {self.folder, path.parent} - self.around.common:
                for each in self._files.sources(folder):
                    self._add(each)

    def _resolve(self) -> None:
        """Try each text from each base, and each module from each root."""
        starts = {text: _start(text) for text in self._texts}
        for base in sorted(self._bases):
            stems = self._files.stems(base) | {".", ".."}
            thorough = base == self.folder or base in self.results or base in self.absolute
            texts = self._texts - self._tried[base]
            if base in self.around.above:
                texts = set(filter(self._may_lie_above, texts))
            self._tried[base] |= texts
            for text in sorted(texts):
                pattern = "*" in starts[text]
                if pattern or starts[text] in stems or (thorough and _is_path(text)):
                    self._name(base, text)
        if self._edits_path:
            self._roots |= self._bases
        matches = filter(None, map(_MODULE.fullmatch, self._texts))
        modules = {m[1] for m in matches if m[2] or ("." in m[1] and not kinds.is_file_name(m[1]))}
        for name in sorted(self._imports | modules):
            self._seek(name)

    def _may_lie_above(self, text: str) -> bool:
        """The folders above the study's hold other projects, which a word may match by chance."""
        start = _start(text)
        telling = text in self._beside or _INPUTS.fullmatch(start) or kinds.is_file_name(text)
        return bool(telling) and "*" not in start and start != ".."

    def _path(self, base: Path, text: str) -> Path:
        return normal(base / os.path.expanduser(text))  # noqa: PTH111 - any text may come here

    def _name(self, base: Path, text: str) -> None:
        """Count what `text` would name if it were a path from `base`."""
        text = text if text in self._arguments else _relative(text)
        if not text or ("*" in text and not _PATTERN.fullmatch(text)):
            return
        path, absolute, around = self._path(base, text), text.startswith(("/", "~")), self.around
        if "*" in text:
            fixed = self._path(base, text.partition("*")[0] + "*").parent
            if not (fixed in around.common or around.is_foreign(fixed)):
                # As `prompts/*.md`, which asks for notes and says where they are.
                exact = fixed != base and "*" not in path.suffix and kinds.is_note(path)
                self._guess_at(base, self._files.matching(base, text) or (), exact=exact)
            return
        if around.is_foreign(path):
            return
        if absolute:
            vague = len(path.parts) < 3 and text not in self._arguments
            if vague or self.folder.is_relative_to(path) or path in around.common:
                return
            self.absolute.add(path)
        if self._files.is_file(path):
            self._add(path, exact=True)
            if kinds.suffix(path) == ".py":
                self._roots.add(path.parent)
        elif self._files.is_folder(path):
            self._enter(path, by_word="/" not in text)
        else:
            if _is_path(text) and (len(self.absent) < MOST_WATCHED or text in self._arguments):
                self.absent.add(path)
            # As in `--config small`. The words of source code would match too many results.
            endings = kinds.CONFIG if text in self._arguments else kinds.CONFIG - {".json"}
            self._guess_at(base, (Path(f"{path}{ending}") for ending in endings))

    def _guess_at(self, base: Path, paths: Iterable[Path], *, exact: bool = False) -> None:
        for path in () if base in self.results else paths:
            own = self._files.is_file(path) and not self.around.is_foreign(path)
            if own and not any(folder in self._written for folder in path.parents):
                self._add(path, exact=exact)

    def _enter(self, folder: Path, *, by_word: bool) -> None:
        above = self.folder.is_relative_to(folder)
        self._add_base(folder)
        beside = folder.parent in self.around.above and not _INPUTS.fullmatch(folder.name)
        if above or folder in self.around.common or (beside and by_word):
            return
        if folder in self._written:
            self.outputs.add(folder)
        if folder in self._written or kinds.holds_results(folder):
            self.results.add(folder)
        else:
            self._add_folder(folder)

    def _add_folder(self, folder: Path) -> None:
        if folder in self.folders:
            return
        if (below := self._files.below(folder)) is None:
            self.too_large.add(folder)
            return
        self.folders.add(folder)
        for path in below:
            self._add(path)

    def _add(self, path: Path, *, exact: bool = False) -> None:
        """Notes count only where their `exact` name is given, since a prompt may be one.

        Logs count only as arguments or settings, such as `./a.out` or a dataset `server.log`.
        """
        if (path in self.found and not exact) or self.around.is_ignored(path):
            return
        if path in self._written:
            self.outputs.add(path)
            return
        is_log = kinds.suffix(path) in kinds.LOGS and path not in self.named
        if is_log or (kinds.is_note(path) and not exact):
            return
        if not os.access(path, os.R_OK) or self._files.is_study(path):
            return
        if not (self._files.file(path).size or kinds.is_source(path)):
            self.absent.add(path)
            return
        self.found.add(path)
        # In a folder, JSON files and those without an ending are mostly data.
        names_others = kinds.is_code(path) or not path.suffix
        if names_others and (exact or kinds.suffix(path) not in ("", ".json")):
            self._to_read.add(path)

    def _import(self, root: Path, name: str) -> bool:
        """Returns whether `root` has any of the module."""
        found = list(self.modules.under(root, name))
        for path in found:
            self._add(path)
        return bool(found)

    def _seek(self, name: str) -> None:
        top, imported = name.partition(".")[0], name in self._imports
        roots = sorted(root for root in self._roots if top in self._files.stems(root))
        if self._sought.get(name) == (roots, imported):
            return
        self._sought[name] = roots, imported
        here = [root for root in roots if self._import(root, name)]
        for place in self.modules.look_up(name, here, self.absolute, imported=imported):
            if self._files.is_file(place):
                self._add(place)
            elif self._guess and self.around.holds(place) and place.name == top:
                self._import(place.parent, name)
            else:
                self._add_folder(place)


def _relative(text: str) -> str:
    """Less an unknown folder at its start, as in f"{root}/a.csv" and root + "/a.csv"."""
    text = re.sub(r"^(\*+/)+", "", text)
    first, slash, _ = text[1:].partition("/")
    is_end = text.startswith("/") and not (slash and os.path.lexists(f"/{first}"))
    return text[1:] if is_end else text


def _start(text: str) -> str:
    return _relative(text).partition("/")[0]


def _is_path(text: str) -> bool:
    return text.startswith(("/", "~")) or bool(_FILE_NAME.fullmatch(_relative(text)))
