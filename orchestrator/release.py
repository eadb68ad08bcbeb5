"""Whether two machines have the same code. Quick: it imports none of the libraries it names."""

import platform
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from orchestrator import __version__

PACKAGES = ("gan", "nets", "orchestrator")
ROOT = Path(__file__).parents[1]
"""The folder that holds `PACKAGES`: a checkout, or site-packages."""


def versions() -> dict[str, str]:
    """Less any build suffix, such as the `+cpu` of a head that has no GPU."""
    libraries = {name: version(name).partition("+")[0] for name in ("torch", "ray")}
    return {"this project": __version__, **libraries}


def installed(*libraries: str) -> dict[str, str]:
    """The versions of this interpreter and of these libraries in it."""
    return {"Python": platform.python_version()} | {name: version(name) for name in libraries}


def checksums(packages: Sequence[str] = PACKAGES) -> dict[str, int]:
    """Of each source file. The version number alone would miss an edited checkout."""
    files = (file for package in packages for file in sorted((ROOT / package).rglob("*.py")))
    return {file.relative_to(ROOT).as_posix(): zlib.crc32(file.read_bytes()) for file in files}


@cache
def training_checksum() -> int:
    """Of the source of `nets` and `gan`, as it was when this process first asked."""
    return zlib.crc32(repr(checksums(("gan", "nets"))).encode())


def difference(their_versions: Mapping[str, str], their_checksums: Mapping[str, int]) -> str:
    """What this machine has that another does not, as in "node X has ...", or ""."""
    own_versions, own_checksums = versions(), checksums()
    for name, theirs in their_versions.items():
        if own_versions[name] != theirs:
            return f"version {own_versions[name]} of {name}, not {theirs}"
    # Files that only this machine has do not count: `ray up` copies, and never deletes.
    for file, theirs_sum in their_checksums.items():
        if own_checksums.get(file) != theirs_sum:
            return f"{'a different' if file in own_checksums else 'no'} {file}"
    return ""
