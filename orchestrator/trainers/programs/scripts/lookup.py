"""Says where the user's interpreter would import modules from, without importing them.

It answers each name on standard input with a line of JSON: the module's file, or the package's
folders. Its arguments are a folder to look in first, and others to look in last. It must run on
any Python from 3.7.
"""

import json
import sys
from importlib.util import find_spec


def places(name: str) -> "list[str]":
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    return list(spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)


if __name__ == "__main__":
    sys.path[:] = [sys.argv[1], *sys.path[1:], *sys.argv[2:]]
    for line in sys.stdin:
        print("places:", json.dumps(places(line.strip())), flush=True)
