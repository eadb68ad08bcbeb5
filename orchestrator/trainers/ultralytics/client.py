"""Talking to `program` in the user's interpreter.

A registered model carries a copy of this file, so it imports nothing of ours but `nets`.
"""

import json
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nets.errors import InputError
from nets.evaluation.detections import Detections, Found
from nets.images import read_image
from nets.samples import Image
from nets.usercode import Code

PROGRAM = Path(__file__).with_name("program") / "__main__.py"
PACKAGE = "ultralytics/__init__.py"
CHUNK = 16
_LINES_SHOWN = 8


class Server:
    """The program in its `--serve` mode. It ends when this is closed, or when this process does."""

    def __init__(self, python: str, code: Mapping[str, bytes]) -> None:
        """`code` is the snapshot of a fork, by path, or empty."""
        self.python, self._lock = python, Lock()
        folder = tempfile.TemporaryDirectory(prefix="ultralytics-")
        self.scratch = Path(folder.name)
        self._log = self.scratch / "log"
        (root := self.scratch / "code").mkdir()
        for name, content in code.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        forks = [(root / name).parents[1] for name in code if f"/{name}".endswith(f"/{PACKAGE}")]
        imports = [*forks, root / "installed", *filter(None, [os.getenv("PYTHONPATH")])]
        variables = {"PYTHONPATH": os.pathsep.join(map(str, imports)), "TMPDIR": folder.name}
        with self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    [python, PROGRAM, "--serve"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=root,
                    env=os.environ | variables,
                    text=True,
                )
            except OSError as error:
                raise InputError(f"{python}: cannot be run ({error.strerror}).") from None
        self.close = weakref.finalize(self, _end, self._process, folder)

    def ask(self, request: str, **arguments: Any) -> Any:
        """Call a method of `program.serving.Requests`."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with self._lock:
            try:
                print(json.dumps([request, arguments]), file=requests, flush=True)
                line = replies.readline()
            except BrokenPipeError:
                line = ""
        if not line:
            last = self._log.read_text(errors="replace").splitlines()[-_LINES_SHOWN:]
            raise InputError("\n".join([f"Ultralytics does not run in {self.python}:", *last]))
        reply = json.loads(line)
        if "error" in reply:
            raise InputError(f"Ultralytics raised {reply['error']}")
        if "refusal" in reply:
            raise InputError(reply["refusal"])
        return reply["value"]

    def detect(
        self, loaders: Iterable[Callable[[], Image]], confidence: float, limit: int | None = None
    ) -> Iterator[Found | InputError]:
        """With the model of the last `load`: one result for each image, or why it is unreadable."""

        def store(load: Callable[[], Image], file: str) -> tuple[int, int] | InputError:
            try:
                np.save(file, image := load())
            except InputError as error:
                return error
            return image.shape[1], image.shape[0]

        remaining = iter(loaders)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder, ThreadPoolExecutor() as pool:
            files, out = [f"{folder}/{slot}.npy" for slot in range(CHUNK)], f"{folder}/found.npy"
            while sizes := list(pool.map(store, islice(remaining, CHUNK), files)):
                slots = [i for i, size in enumerate(sizes) if not isinstance(size, InputError)]
                readable = [files[slot] for slot in slots]
                self.ask("detect", files=readable, confidence=confidence, limit=limit, out=out)
                found = as_detections(np.load(out))
                for slot, size in enumerate(sizes):
                    if isinstance(size, InputError):
                        yield size
                    else:
                        yield Found(size, found[found.image == slots.index(slot)])

    def detect_sources(
        self, sources: Iterable[Path | bytes], confidence: float
    ) -> Iterator[Found | InputError]:
        return self.detect((partial(read_image, source) for source in sources), confidence)


def open_model(
    card: Mapping[str, Any], weights: Path, code: Path, config: Mapping[str, Any]
) -> Server:
    """`config` may choose the `python`, the `device`, the `precision` and the `threads`."""
    python = config.get("python") or card["python"]
    if not shutil.which(python):
        raise InputError(
            f"There is no interpreter {python}. Name one that has Ultralytics {card['version']} "
            "with --python, or as 'python' in a served model's model_config."
        )
    python = str(Path(shutil.which(python) or python).absolute())
    server = Server(python, Code.load(code).files)
    server.ask(
        "load",
        path=str(weights.absolute()),
        arguments=card["arguments"],
        device=config.get("device") or "",
        precision=config.get("precision") or "fp32",
        threads=config.get("threads") or len(os.sched_getaffinity(0)),
    )
    return server


def open_packaged(
    artifacts: Mapping[str, str], config: Mapping[str, Any]
) -> tuple[list[str], Callable]:
    """A registered model's classes, and its `detect_sources`."""
    card = json.loads(Path(artifacts["card"]).read_bytes())
    server = open_model(card, Path(artifacts["weights"]), Path(artifacts["code"]), config)
    return card["classes"], server.detect_sources


def as_detections(rows: NDArray) -> Detections:
    """From what `program.detection.Detector.detect` gives."""
    return Detections(
        image=rows[:, 0].astype(np.int64),
        boxes=rows[:, 1:5].astype(np.float32),
        scores=rows[:, 5].astype(np.float32),
        labels=rows[:, 6].astype(np.int64),
    )


def _end(process: subprocess.Popen, folder: tempfile.TemporaryDirectory) -> None:
    with process, folder:
        process.kill()
