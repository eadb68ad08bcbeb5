"""Writing splits as the YOLO folder that other trainers read."""

import os
import shutil
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import PIL.Image
from filelock import FileLock, Timeout
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from nets import jpeg
from nets.errors import InputError
from orchestrator.datasets.folders import Tree, parent, split_named, stem, suffix
from orchestrator.datasets.formats import ignored, yolo_yaml
from orchestrator.datasets.formats.base import LIST_FILES
from orchestrator.datasets.formats.per_dataset import around
from orchestrator.datasets.formats.yolo import yolo_text
from orchestrator.datasets.parallel import in_parallel
from orchestrator.datasets.parts import Part
from orchestrator.datasets.store import original_file

MAX_STEM_BYTES = 200
_STAGING, _LOCK = ".partial-export", ".export.lock"
_RESERVED = {"readme", *map(stem, LIST_FILES)}
"""A label file of such a name would be taken for a list."""


def export_splits(splits: Mapping[str, Part], folder: Path, progress: bool = False) -> Path:
    """Fill a new or empty folder with `images/`, `labels/` and the `data.yaml` that is returned."""
    folder = folder.expanduser().resolve()
    sources = {parent(f) for part in splits.values() for f in part.files if f.startswith("/")}
    check_destination(folder, map(Path, sources))
    stems = exported_stems(splits)
    try:
        with _staged(folder) as staging:
            for split, part in splits.items():
                images, labels = staging / "images" / split, staging / "labels" / split
                images.mkdir(parents=True)
                labels.mkdir(parents=True)
                write = partial(_write_pair, part, stems[split], images, labels)
                list(in_parallel(write, range(len(part)), f"Exporting {split}", progress))
            ignored.write(
                staging, {split: (stems[split], part.truth) for split, part in splits.items()}
            )
            classes = next(iter(splits.values())).truth.classes
            description = {
                "path": Quoted(str(folder)),
                **{split: f"images/{split}" for split in splits},
                "nc": len(classes),
                # Unquoted, other trainers would read classes such as `no` and `1e3` as other types.
                "names": [Quoted(name) for name in classes],
            }
            YAML().dump(description, staging / "data.yaml")
    except OSError as error:
        raise InputError(f"{folder}: cannot export here ({error.strerror or error}).") from None
    return folder / "data.yaml"


def check_destination(folder: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse a folder that holds anything, or that lies in one from which a dataset is read."""
    folder = folder.expanduser().resolve()
    for source in sources:
        if folder.is_relative_to(source.resolve()):
            raise InputError(
                f"{folder}: is inside {source}, so the export would be read as part of the "
                "dataset. Choose a folder outside it."
            )
    try:
        used = folder.exists() and any(p.name not in (_STAGING, _LOCK) for p in folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: cannot export here ({error.strerror}).") from None
    if used:
        raise InputError(f"{folder}: is not empty. Export to a new folder, or empty this one.")


def searched_folders(path: str | None) -> list[Path]:
    """The folder that is searched for a dataset's files, unless a YAML file names them."""
    if path is None or suffix(path) in yolo_yaml.SUFFIXES:
        return []
    return [around(Tree(Path(path))).root]


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A hidden folder whose contents move into `folder` once they are whole."""
    staging = folder / _STAGING
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK, timeout=0):
            try:
                check_destination(folder)
                shutil.rmtree(staging, ignore_errors=True)  # Left by an export that was killed.
                yield staging
                for path in sorted(staging.iterdir(), key=lambda path: path.name == "data.yaml"):
                    path.rename(folder / path.name)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
                (folder / _LOCK).unlink(missing_ok=True)
    except Timeout:
        raise InputError(
            f"{folder}: another export is writing here. Choose another folder."
        ) from None


def exported_stems(splits: Mapping[str, Part]) -> dict[str, list[str]]:
    """Each image's new name: its own, after the folders that set it apart, such as a clip's."""
    paths = {split: list(map(PurePosixPath, part.truth.names)) for split, part in splits.items()}
    folders = {path.parent.parts for own in paths.values() for path in own}
    common = set.intersection(*map(set, folders))
    prefixes = {
        steps: [step for step in steps if step not in common and not split_named(step)]
        for steps in folders
    }
    stems: dict[str, list[str]] = {split: [] for split in splits}
    for split, own in paths.items():
        taken = dict.fromkeys(_RESERVED, 1)
        for path in own:
            whole = "_".join([*prefixes[path.parent.parts], path.stem]).lstrip("./")
            wanted = name = os.fsencode(whole)[-MAX_STEM_BYTES:].decode(errors="ignore") or "image"
            while _folded(name) in taken:
                taken[_folded(wanted)] += 1
                name = f"{wanted}~{taken[_folded(wanted)]}"
            taken[_folded(name)] = 1
            stems[split].append(name)
    return stems


def _folded(name: str) -> str:
    """Some file systems tell neither letter cases nor Unicode forms apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _write_pair(part: Part, stems: list[str], images: Path, labels: Path, index: int) -> None:
    truth, name = part.truth, stems[index]
    own = np.arange(*np.searchsorted(truth.image, [index, index + 1]))
    own = own[~truth.crowd[own]]
    text = yolo_text(truth.boxes[own], truth.labels[own], truth.sizes[index])
    (labels / f"{name}.txt").write_text(text)

    row = int(part.rows[index])
    source = Path(part.pool.files[row])
    data, image = original_file(part.pool, row)
    target = images / f"{name}{source.suffix.lower().replace('.jfif', '.jpg')}"
    if not data or image.orientation != 1 or image.flaw or not image.portable:
        PIL.Image.fromarray(image.pixels).save(images / f"{name}.png", compress_level=1)
    elif data.startswith(jpeg.START) and not data.endswith(jpeg.END):
        target.write_bytes(data)  # Some trainers rewrite such a file, and would follow a link.
    else:
        try:
            target.symlink_to(source)
        except OSError:
            target.write_bytes(data)
