"""Opening JSON and XML label files, and looking into files of unknown format."""

import json
from typing import Any
from xml.etree.ElementTree import Element

from lxml import etree

from nets.errors import InputError
from orchestrator.datasets.folders import MAX_LABEL_BYTES, read_bytes

MAX_BYTES = 512 << 20
"""Of a file that may hold a whole dataset's labels."""
HEAD_BYTES = 1 << 16
_OPTIONS = {"resolve_entities": False, "no_network": True, "remove_comments": True}


def head(file: str) -> str:
    """The start of a file, to tell its format by. It may be anything, so nothing is refused."""
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as stream:  # noqa: PTH123
            return stream.read(HEAD_BYTES)
    except OSError:
        return ""


def read_json(file: str) -> Any:
    try:
        return json.loads(read_bytes(file, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid UTF-8 JSON ({error}).") from None


def read_xml(file: str, limit: int = MAX_LABEL_BYTES) -> Element:
    """The root element, read in the declared encoding. Tags are lower case, with no namespace."""
    try:
        root = etree.fromstring(read_bytes(file, limit), etree.XMLParser(**_OPTIONS))
    except etree.XMLSyntaxError as error:
        raise InputError(
            f"{file}: not well-formed XML ({error.msg}). If it is not UTF-8, its first line must "
            'name its encoding, as in <?xml version="1.0" encoding="GBK"?>.'
        ) from None
    if (doctype := root.getroottree().docinfo.internalDTD) is not None and doctype.entities():
        raise InputError(f"{file}: XML entities are not allowed. Remove the DOCTYPE.")
    for element in root.iter(etree.Element):
        if (tag := _plain(element.tag)) != element.tag:
            element.tag = tag
    return root


def line_of(element: Element) -> int:
    """The line on which an element from `read_xml` starts."""
    return element.sourceline  # type: ignore[attr-defined]


def root_tag(file: str) -> str | None:
    """The root's tag, read from the start of the file alone. None if that is not XML."""
    try:
        with open(file, "rb") as stream:  # noqa: PTH123
            _, root = next(etree.iterparse(stream, events=("start",), **_OPTIONS))
    except (etree.XMLSyntaxError, OSError):
        return None
    return _plain(root.tag)


def _plain(tag: str) -> str:
    return tag.rpartition("}")[2].lower()
