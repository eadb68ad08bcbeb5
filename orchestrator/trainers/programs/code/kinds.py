"""Telling code, configuration, notes and results apart, by their names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nets.errors import InputError
from orchestrator.confidential import is_confidential
from orchestrator.study.schema import SearchSpace
from orchestrator.yamlfile import read_yaml

CARRIED = ".installed"
"""In the study's folder on a cluster's head: the editable installs of the machine that sent it."""
SHELL = {".sh", ".bash", ".zsh"}
SOURCE = SHELL | {
    *(".py", ".pyx", ".pxd", ".so", ".r", ".jl", ".lua", ".m", ".pl", ".pm", ".rb", ".awk"),
    *(".js", ".mjs", ".cjs", ".ts", ".java", ".scala", ".go", ".rs", ".mk"),
    *(".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh"),
}
CONFIG = {".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".env"}
LINES = {"", ".log", ".txt", ".csv", ".tsv", ".jsonl"}
"""Files that programs append to."""
LOGS = {".log", ".out", ".err", ".pyc", ".lock"}
ONLOOKERS = {
    *("aim", "clearml", "comet_ml", "mlflow", "neptune", "tensorboard", "tensorboardX", "wandb"),
    *("IPython", "loguru", "matplotlib", "plotly", "psutil", "requests", "rich", "seaborn", "tqdm"),
    *("aiohttp", "flask", "optuna", "pytest", "ray", "typing_extensions"),
}
"""Libraries that record, draw or serve. Their versions change no result."""
_DATA = {
    *(".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".bin", ".pkl", ".npy", ".npz", ".h5"),
    *(".png", ".jpg", ".jpeg", ".svg", ".html", ".xml", ".parquet", ".db", ".zip", ".gz", ".tmp"),
}
_NOTE = re.compile(
    r"(?i).*(\.(md|rst|org|tex|bib|pdf|docx?|ipynb|bak|swp)|~)"
    r"|(readme|notes?|todo|licen[cs]e|changelog)([._-]?.*\.txt)?"
)
_RESULTS = re.compile(
    r"(?i)((out|output|run|log|result|checkpoint|ckpt|figure|plot|report)s?|wandb|mlruns|multirun"
    r"|lightning_logs|tensorboard|tb|tmp|temp|cache)([_-]?(dir|\d+))?"
)
_SYSTEM = ("/bin", "/boot", "/dev", "/etc", "/lib", "/proc", "/run", "/sbin", "/sys", "/usr")
_WORKSPACE_SIGNS = ("mlflow.db", "locks", "studies")


def suffix(path: Path) -> str:
    return path.suffix.lower()


def is_source(path: Path) -> bool:
    return suffix(path) in SOURCE or path.name.lower() == "makefile"


def is_code(path: Path) -> bool:
    """Source code or configuration: what people edit, and runs leave alone."""
    return is_source(path) or suffix(path) in CONFIG


def is_file_name(text: str) -> bool:
    """Rather than a module's dotted name: `model.pt` does not lead to model.py."""
    return (
        is_code(path := Path(text)) or is_note(path) or suffix(path) in _DATA | LOGS | LINES - {""}
    )


def is_note(path: Path) -> bool:
    return bool(_NOTE.fullmatch(path.name)) or path.name.startswith(".")


def holds_credentials(path: Path, content: bytes) -> bool:
    """Source code is needed whatever it holds, and data is judged by its name alone."""
    return not is_source(path) and is_confidential(str(path), content if is_code(path) else b"")


def holds_results(folder: Path) -> bool:
    return bool(_RESULTS.fullmatch(folder.name))


def is_system(path: Path) -> bool:
    return f"{path}/".startswith(tuple(f"{each}/" for each in _SYSTEM))


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / sign) for sign in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110


def is_workspace(folder: Path) -> bool:
    """Or a storage."""
    exists = os.path.exists
    return exists(folder / "trials") and any(exists(folder / sign) for sign in _WORKSPACE_SIGNS)


def is_study(path: Path) -> bool:
    if suffix(path) not in (".yaml", ".yml"):
        return False
    try:
        content = read_yaml(path)
    except InputError:
        return False
    if not (isinstance(content, dict) and content.keys() <= SearchSpace.model_fields.keys()):
        return False
    trainer = content.get("trainer")
    named = isinstance(trainer, dict) and "kind" in trainer
    return named or bool({"factors", "search", "question"} & content.keys())


def walk(folder: Path) -> Iterator[Path]:
    """The files below a folder, less hidden folders, environments and workspaces.

    Folders with names such as `outputs` are left out too, unless they are packages.
    """
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if _enters(Path(parent, name)))
        yield from filter(os.path.isfile, (Path(parent, name) for name in sorted(files)))


def _enters(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in ("__pycache__", "node_modules"):
        return False
    if holds_results(folder) and not os.path.exists(folder / "__init__.py"):  # noqa: PTH110
        return False
    return not (folder.suffix == ".egg-info" or is_environment(folder) or is_workspace(folder))
