"""The user's own Python files that a study names, so that they can travel with it."""

import json
import os
import re
from pathlib import Path

from nets.usercode.search import Search

_IMPORT_PATH = re.compile(r'"(\w[\w.]*):\w[\w.]*"')


def own_modules(*settings: object) -> dict[Path, str]:
    """The modules and whole packages that `package.module:name` values lead to, and the files
    that their source names, each with its path from the folder that they will be imported from.
    """
    search = Search(Path.cwd())
    files = search.modules(_IMPORT_PATH.findall(json.dumps(settings, ensure_ascii=False)))
    found = {
        Path(str(file).removesuffix(name), top): top
        for name, file in files.items()
        for top in [name.partition("/")[0]]
    }
    named = (path for text in search.texts if os.path.isfile(path := search.root / text))  # noqa: PTH113
    data = search.data(named).items()
    return found | {file: name for name, file in data if not found.keys() & file.parents}
