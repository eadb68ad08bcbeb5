"""A figure as PDF and PNG of the size that it has in a two-column article, and a table as CSV."""

import csv
import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import vl_convert
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngInfo
from xxhash import xxh3_64_hexdigest

from nets.files import write_texts
from nets.usercode.snapshot import is_inside

WRITTEN = ".written"
"""In a folder: a list of the files that a report put there. Any others are the user's."""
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


def picture_files(data: bytes, inches: float, earlier: Path) -> dict[str, bytes]:
    """By suffix, from a JPEG or a PNG, whose pixels they keep.

    Those at `earlier` are used again if they were made from the same, since that is far quicker.
    """
    key, paths = f"{xxh3_64_hexdigest(data)} {inches}", (earlier.with_suffix(s) for s in SUFFIXES)
    with suppress(OSError):
        files = {path.suffix: path.read_bytes() for path in paths}
        if Image.open(io.BytesIO(files[".png"])).info.get("Source") == key:
            return files
    source, info = Image.open(io.BytesIO(data)), PngInfo()
    # A JPEG's own tables keep its quality and its size.
    quality = (
        {"qtables": source.quantization} if isinstance(source, JpegImageFile) else {"quality": 90}
    )
    image = source.convert("RGB")
    info.add_text("Source", key)
    dpi = (image.width / inches,) * 2
    return {
        ".pdf": encoded(image, "PDF", dpi=dpi, **quality),
        ".png": encoded(image, "PNG", dpi=dpi, compress_level=1, pnginfo=info),
    }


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
    listed = folder / WRITTEN
    earlier = listed.read_text(encoding="utf-8").splitlines() if listed.is_file() else []
    for name in filter(is_inside, set(earlier).difference(names)):
        (folder / name).unlink(missing_ok=True)
    write_texts({WRITTEN: "\n".join(names)}, folder)
