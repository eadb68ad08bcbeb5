"""An interpreter with its Ultralytics, and what is asked of them before anything trains."""

import json
import os
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from nets.errors import InputError, suggest
from nets.files import write_texts
from nets.usercode import Code
from orchestrator.release import checksums
from orchestrator.study.identity import digest
from orchestrator.trainers.ultralytics.client import Server
from orchestrator.workspace import Workspace


@dataclass
class Installation:
    """It starts the interpreter only for a question that it has never had an answer to."""

    python: str
    package: Path
    """The folder `ultralytics`, as the interpreter finds it."""
    code: Code
    """The snapshot of a fork. Of a release, only the version."""
    workspace: Workspace
    _server: Server | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_server": None}

    @cached_property
    def digest(self) -> str:
        ours = checksums(["orchestrator/trainers/ultralytics/program"])
        return digest([self.python, self.code.manifest, self.code.libraries, ours])

    @cached_property
    def about(self) -> dict[str, Any]:
        """Its `version`, its arguments' `defaults`, and the names of its `published` weights."""
        return self.recall("about")

    def ask(self, request: str, **arguments: Any) -> Any:
        self._server = self._server or Server(self.python, self.code.files)
        return self._server.ask(request, **arguments)

    def recall(self, request: str, content: str = "", **arguments: Any) -> Any:
        """As `ask`, but remembered. `content` stands for any file that the arguments name."""
        name = f"ultralytics-{digest([self.digest, request, arguments, content])}.json"
        if not (path := self.workspace.fingerprints / name).exists():
            write_texts({name: json.dumps(self.ask(request, **arguments))}, path.parent)
        return json.loads(path.read_bytes())

    def close(self) -> None:
        """Free the interpreter's memory. The next question starts it again."""
        if self._server:
            self._server.close()
            self._server = None

    def published_weights(self, name: str) -> Path:
        """Weights that the user named and does not have. Ultralytics downloads them, once."""
        if name not in (published := self.about["published"]):
            alike = [each for each in published if each[:6] == name[:6]] or published[:1]
            raise InputError(
                f"there is no file {name} beside the study, and Ultralytics publishes none of "
                f"that name. {suggest(name, alike)}"
            )
        if not (path := self.workspace.root / "weights" / "ultralytics" / name).is_file():
            if os.getenv("YOLO_OFFLINE", "").lower() in ("true", "1"):
                raise InputError(
                    f"there is no file {name} beside the study, and YOLO_OFFLINE forbids "
                    "downloading it. Put it there, or give its path."
                )
            (partial := path.parent / f".partial-{os.getpid()}" / name).parent.mkdir(parents=True)
            try:
                self.ask("download", path=str(partial))
                partial.replace(path)
            except (InputError, OSError) as error:
                raise InputError(f"{name} could not be downloaded. {error}") from None
            finally:
                shutil.rmtree(partial.parent)
        return path
