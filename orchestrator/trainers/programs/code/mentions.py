"""What a file of the user's refers to, found without running it."""

import ast
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.trainers.programs.code.kinds import CONFIG, SHELL, is_source, suffix

LONGEST_PATH = 300
MOST_CONFIG_BYTES = 256 << 10
"""A larger JSON or YAML file holds data, and is not searched for names."""
_WORD = re.compile(r"[^\s\"'`=,;:()\[\]<>|&]+")
_UNKNOWN = re.compile(r"\$?\{[^{}]*\}|\$\w+|%\d*[sd]")
"""The part of a path that a shell or a format fills in."""
_LOADS_CODE = re.compile(
    rb"import_module|__import__|spec_from_file|SourceFileLoader|iter_modules|walk_packages"
    rb"|resolve_name|pydoc|runpy|(?<![\w.])exec\(|cpp_extension"
)
_EDITS_PATH = re.compile(rb"sys\.path|addsitedir|from sys import|PYTHONPATH|(?<![\w.])cd |chdir")
_STEP_UP = re.compile(rb"\.parent\b|\.parents\[(\d)\]|dirname|pardir|(?<![\w.])\.\.(?![\w.])")
_RUNS_COMMANDS = re.compile(rb"subprocess|os\.(system|popen|exec)")


@dataclass
class Mentions:
    imports: set[str] = field(default_factory=set)
    """Dotted names, of which relative ones start with dots. They may end in an attribute."""
    texts: set[str] = field(default_factory=set)
    """Any of these may name a file, a folder or a module. `*` stands for an unknown part."""
    loads_code: bool = False
    """It may run code whose name it works out, or is in a language that is not followed."""
    edits_path: bool = False
    """It may import from the folders that it names."""
    levels_up: int = 0
    """Its paths may start from so many folders above its own."""
    variables: set[str] = field(default_factory=set)
    """Those of the environment that a shell would fill in. Any of `texts` may name one too."""


def mentions(path: Path, content: bytes) -> Mentions:
    first = content[:200].partition(b"\n")[0]
    script = first.startswith(b"#!")
    if suffix(path) == ".py" or (script and b"python" in first):
        found = of_python(content)
    elif suffix(path) in SHELL or (script and re.search(rb"\b(ba|z|da)?sh\b", first)):
        found = of_command(re.sub(r"(?m)^\s*#.*", "", content.decode(errors="replace")))
    elif b"\0" in content[:8000]:
        return Mentions()
    elif suffix(path) in CONFIG and len(content) <= MOST_CONFIG_BYTES:
        text = re.sub(r"(?m)^\s*#.*", "", content.decode(errors="replace"))
        quoted = {each for _, each in re.findall(r"([\"'])([^\n]*?)\1", text)}
        return Mentions(texts=_paths(quoted) | words(text))
    elif script or is_source(path):
        found = Mentions(texts=words(content.decode(errors="replace")), loads_code=True)
    else:
        return Mentions()
    found.edits_path = bool(_EDITS_PATH.search(content))
    found.levels_up = _levels_up(content)
    return found


def of_command(text: str) -> Mentions:
    """A shell's line. It may hold Python, or choose a script by a variable."""
    imports = re.findall(r"(?:\bimport|\bfrom|\s-m)\s+([\w.]+)", text)
    variables = re.findall(r"\$\{?(\w+)", text)
    return Mentions(imports=set(imports), texts=words(text), variables=set(variables))


def of_python(source: bytes) -> Mentions:
    found = Mentions(loads_code=bool(_LOADS_CODE.search(source)))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # It may be written for a newer Python than this one.
        return Mentions(
            of_command(text := source.decode(errors="replace")).imports, words(text), True
        )
    skipped = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                found.imports |= {alias.name for alias in node.names}
            case ast.ImportFrom():
                base = "." * node.level + (f"{node.module}." if node.module else "")
                found.imports |= {base + alias.name for alias in node.names}
            case ast.Expr(value=ast.Constant() as docstring):
                skipped.add(id(docstring))
            case ast.JoinedStr():
                skipped |= set(map(id, node.values))
                parts = (str(p.value) if isinstance(p, ast.Constant) else "*" for p in node.values)
                found.texts.add("".join(parts))
            case ast.Constant(value=str(text)) if id(node) not in skipped:
                found.texts.add(text)
    if _RUNS_COMMANDS.search(source):
        found.texts |= words(" ".join(found.texts))
    found.texts = _paths(found.texts)
    return found


def words(text: str) -> set[str]:
    return _paths(set(_WORD.findall(_UNKNOWN.sub("*", text))))


def _paths(texts: set[str]) -> set[str]:
    """An ending such as `.yaml` is joined to some name, and so becomes a pattern."""
    texts = {text for text in texts if "//" not in text}  # Mostly URLs.
    short = {_UNKNOWN.sub("*", t) for t in texts if 0 < len(t) < LONGEST_PATH and t.isprintable()}
    return short | {f"*{text}" for text in short if re.fullmatch(r"\.[A-Za-z]\w{0,7}", text)}


def _levels_up(content: bytes) -> int:
    """From the file's own folder, to which the first step leads."""
    lines = (_STEP_UP.findall(line) for line in content.splitlines())
    steps = [sum(int(index or 0) + 1 for index in line) for line in lines]
    twice = sum(map(bool, steps)) > 1  # As in `HERE = Path(__file__).parent`, then `HERE.parent`.
    return max(max(steps, default=0) - 1, twice)
