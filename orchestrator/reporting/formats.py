"""A figure as PDF and PNG of the size that it has in a two-column article, and a table as CSV."""

import csv
import io
from collections.abc import Callable, Iterable
from pathlib import Path

import vl_convert
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from xxhash import xxh3_64_hexdigest

from nets.files import write_texts
from nets.usercode.snapshot import is_inside
from orchestrator import __version__

WRITTEN = ".written"
"""In a folder: a list of the files that a report put there. Any others are the user's."""
CONVERTED = ".converted"
"""In a folder: for each figure, a hash of its files and of what they were made from."""
COLUMN_INCHES, TEXT_INCHES = 3.25, 6.875
DOTS_PER_INCH = 300
SUFFIXES = (".pdf", ".png")
FONTS = "'Liberation Sans', Arial, Helvetica, sans-serif"
"""The converter brings the first, so a figure is the same on every machine."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def drawing_files(svg: str, aspect: float, inches: float, css: str = "") -> dict[str, bytes]:
    """By suffix. `svg` has a `viewBox`, whose height over its width is `aspect`."""
    size = f'width="{72 * inches:g}" height="{72 * inches * aspect:.1f}"'
    document = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{FONTS}">'
        f'<style>{css}</style><rect {size} fill="#fff"/>{svg}</svg>'
    )
    return {
        ".pdf": vl_convert.svg_to_pdf(document),
        ".png": vl_convert.svg_to_png(document, ppi=DOTS_PER_INCH),
    }


def picture_files(data: bytes, inches: float) -> dict[str, bytes]:
    """By suffix, from a JPEG or a PNG, whose pixels they keep."""
    source = Image.open(io.BytesIO(data))
    # A JPEG's own tables keep its quality and its size.
    quality = (
        {"qtables": source.quantization} if isinstance(source, JpegImageFile) else {"quality": 90}
    )
    image = source.convert("RGB")
    dpi = (image.width / inches,) * 2
    return {
        ".pdf": encoded(image, "PDF", dpi=dpi, **quality),
        ".png": encoded(image, "PNG", dpi=dpi, compress_level=1),
    }


class Conversions:
    """Uses a figure's files of the last report again if they were made from the same."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._made = folder, list[str]()
        self._earlier = set(_lines(folder / CONVERTED))

    def files(
        self, stem: str, convert: Callable[..., dict[str, bytes]], *source: object
    ) -> dict[str, bytes]:
        """By path in the folder."""
        paths = {suffix: self._folder / f"{stem}{suffix}" for suffix in SUFFIXES}
        files = {suffix: path.read_bytes() for suffix, path in paths.items() if path.is_file()}
        start = repr((__version__, source)).encode()
        if xxh3_64_hexdigest(b"".join([start, *files.values()])) not in self._earlier:
            files = convert(*source)
        self._made.append(xxh3_64_hexdigest(b"".join([start, *files.values()])))
        return {f"{stem}{suffix}": data for suffix, data in files.items()}

    def save(self) -> None:
        write_texts({CONVERTED: "\n".join(self._made)}, self._folder)


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines() if path.is_file() else []


def encoded(image: Image.Image, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    file = io.StringIO()
    csv.writer(file).writerows(map(_inert, row) for row in rows)
    return file.getvalue()


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def delete_stale(folder: Path, names: list[str]) -> None:
    """The files that the last report put in `folder`, unless they are among this one's `names`."""
    for name in filter(is_inside, set(_lines(folder / WRITTEN)).difference(names)):
        (folder / name).unlink(missing_ok=True)
    write_texts({WRITTEN: "\n".join(names)}, folder)
