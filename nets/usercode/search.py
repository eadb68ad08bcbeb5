"""Finding the user's modules, all of their own code that they import, and the files they read."""

import ast
import importlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from importlib.util import resolve_name, source_from_cache
from pathlib import Path
from typing import Any

from nets.errors import InputError
from nets.usercode.importer import Importer, importable, relative_name
from nets.usercode.snapshot import MAX_BYTES, Code, checksum, is_inside, module_name

PRODUCT = ("gan", "nets", "orchestrator")
NEVER_OWN = {"__main__", "cv2", "numpy", "scipy", "timm", "torch", "torchvision"}
"""However they were installed: the product uses them too, and a process can have one of each."""
READ_NATIVELY = (".safetensors", ".h5", ".hdf5", ".onnx", ".png", ".jpg")
"""Files whose usual readers open them without Python noticing."""


def capture(
    paths: Iterable[str],
    exercise: Callable[[Code], object] = lambda code: None,
    *,
    mentioned: Iterable[str] = (),
    root: Path | None = None,
) -> Code:
    """A snapshot of the code that these `package.module:name` paths lead to.

    It imports them and calls `exercise`, to see what they import and read while running.
    `mentioned` are arguments that may name files. `root` stands in for the current folder.
    """
    importlib.invalidate_caches()
    paths, search = list(paths), Search(root or Path.cwd())
    live = _Live(Importer(search.folders), search.root)
    with _recording() as opened:
        exercise(live)
        for path in paths:
            live.resolve(path)
    files = search.modules(live.importer.imported)
    named = {
        folder / text
        for text in (*search.texts, *mentioned)
        if text.lower().endswith(READ_NATIVELY)
        for folder in (search.root, *(file.parent for file in files.values()))
    }
    read = {path for path, written in opened.items() if not written}
    files = search.data(read | (named - opened.keys())) | files
    if sum(file.stat().st_size for file in files.values()) > MAX_BYTES:
        largest = max(files.values(), key=lambda file: file.stat().st_size)
        raise InputError(
            f"'{paths[0]}' reads more than {MAX_BYTES >> 20} MiB of files, such as {largest}. "
            "Move that out of the project, and read it by its absolute path."
        )
    return Code({name: file.read_bytes() for name, file in files.items()}, search.libraries)


def unchanged(manifest: Mapping[str, str]) -> Code:
    """The snapshot that `manifest` describes, from this machine's files. It runs none of them."""
    importlib.invalidate_caches()
    search, files = Search(Path.cwd()), {}
    tops = sorted({name.partition("/")[0].partition(".")[0] for name in manifest})
    folders = [search.root, *(Path(folder) for top in tops for folder in search.folders(top))]
    for name, wanted in manifest.items():
        found = [f / name for f in folders if is_inside(name) and (f / name).is_file()]
        for file in found:
            if file.stat().st_size <= MAX_BYTES and checksum(name, file.read_bytes()) == wanted:
                files[name] = file.read_bytes()
        if name not in files:
            state = f"{found[0]} has been edited since" if found else "it is not in this folder"
            raise InputError(f"it was trained with {name}, and {state}.")
    search.modules(map(module_name, files))
    return Code(files, search.libraries)


class Search:
    """Tells the user's modules from libraries, and follows their imports without running them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.libraries: dict[str, str] = {}
        self.texts: set[str] = set()
        """The string constants of the modules that were followed."""
        self._own: dict[str, list[str]] = {}

    def folders(self, name: str) -> list[str]:
        """Those that hold the top-level module `name`, if it is the user's."""
        if name in sys.stdlib_module_names or not name.isidentifier():
            return []
        # A module that is absent now may be found later, once the user's code extends `sys.path`.
        if name not in self._own and (places := self._places(name)):
            installed = {"site-packages", "dist-packages"} & set(places[0].parts)
            owners = _distributions().get(name, []) if installed or name in NEVER_OWN else []
            if name in NEVER_OWN or (
                owners and not all(map(built_from_source, map(metadata.distribution, owners)))
            ):
                self.libraries |= {owner: metadata.version(owner) for owner in owners}
                places = []
            self._own[name] = [str(place.parent) for place in places]
        return self._own.get(name, [])

    def _places(self, name: str) -> list[Path]:
        """The module's file, or the package's folders."""
        path = [str(self.root), *sys.path]
        if name in PRODUCT:
            path = [folder for folder in path if not _holds_product(Path(folder))]
        spec = PathFinder.find_spec(name, path)
        if not spec and name not in PRODUCT:  # An editable install may bring its own finder.
            spec = next(filter(None, (f.find_spec(name, None) for f in sys.meta_path)), None)
        if not spec:
            return []
        places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
        found = [Path(place).absolute() for place in places]
        if name in PRODUCT:  # A folder of that name may hold only data.
            return [place for place in found if place.is_file() or any(place.rglob("*.py"))]
        return found

    def modules(self, names: Iterable[str]) -> dict[str, Path]:
        """The user's files that these modules import, also inside functions and packages."""
        pending, seen, files = list(names), set(), {}
        while pending:
            if (name := pending.pop()) in seen or not name:
                continue
            seen.add(name)
            pending.append(name.rpartition(".")[0])
            if file := self._file(name):
                files[relative_name(name, file)] = file
                pending += self._imports(name, file)
        return files

    def _file(self, name: str) -> Path | None:
        endings = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")
        folders = self.folders(name.partition(".")[0])
        files = (Path(f, name.replace(".", "/") + ending) for f in folders for ending in endings)
        return next(filter(os.path.isfile, files), None)

    def _imports(self, module: str, file: Path) -> Iterator[str]:
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            return  # Importing the file reports it, with the line.
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        for node in ast.walk(tree):
            match node:
                case ast.Import():
                    yield from (alias.name for alias in node.names)
                case ast.ImportFrom():
                    with suppress(ImportError):
                        base = resolve_name("." * node.level + (node.module or ""), package)
                        yield from (f"{base}.{alias.name}" for alias in node.names)
                case ast.Constant(value=str(text)):
                    self.texts.add(text)

    def data(self, paths: Iterable[Path]) -> dict[str, Path]:
        """Those of these files that lie beside the user's modules, or in the current folder."""
        packages = [Path(f, name) for name, folders in self._own.items() for f in folders]
        roots = sorted({self.root, *(package.parent for package in packages)}, reverse=True)
        environments = [Path(sys.prefix), Path(sys.base_prefix)]
        found = {}
        for path in (Path(os.path.normpath(path)) for path in paths):
            root = next(filter(path.is_relative_to, roots), None)
            if not (root and os.path.isfile(path)):  # noqa: PTH113 - any text may come here
                continue
            parts = path.relative_to(root).parts
            # Whichever library first lists the installed packages reads these, once in a process.
            if any(part.endswith((".egg-info", ".dist-info")) for part in parts):
                continue
            foreign = any(map(path.is_relative_to, environments)) or parts[0].startswith(".")
            foreign |= "site-packages" in path.parts
            foreign |= any(p.name in PRODUCT and _holds_product(p.parent) for p in path.parents)
            if not foreign or any(map(path.is_relative_to, packages)):
                found["/".join(parts)] = path
        return found


def _holds_product(folder: Path) -> bool:
    return (folder / "nets" / "numerics.py").is_file()


_distributions = cache(metadata.packages_distributions)


def built_from_source(distribution: metadata.Distribution) -> bool:
    """Whether it was installed from a folder or a repository, where its version proves nothing."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return bool({"dir_info", "vcs_info"} & origin.keys())


class _Live(Code):
    """The user's files as they are now, for as long as they are being captured."""

    def __init__(self, importer: Importer, root: Path) -> None:
        super().__init__()
        self.importer, self.root = importer, root

    def resolve(self, path: str) -> Any:
        with self.inside():
            return self.importer.resolve(path)

    @contextmanager
    def inside(self) -> Iterator[None]:
        with importable(str(self.root)):
            yield


_opened: ContextVar[dict[Path, bool] | None] = ContextVar("opened", default=None)


@contextmanager
def _recording() -> Iterator[dict[Path, bool]]:
    """Collects each file that this thread opens, and whether it was ever opened for writing."""
    _listen()
    opened: dict[Path, bool] = {}
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)


@cache
def _listen() -> None:
    def heard(event: str, arguments: Sequence[Any]) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            file, _, flags = arguments
            if not isinstance(file, int):
                name = os.fsdecode(file)
                with suppress(ValueError):
                    name = source_from_cache(name)
                path, written = Path(name).absolute(), flags & (os.O_WRONLY | os.O_RDWR)
                opened[path] = opened.get(path, False) or (bool(written) and name == str(file))

    sys.addaudithook(heard)
