"""A variant of the user's own program in words."""

from collections.abc import Iterator
from pathlib import Path

from orchestrator.study.settings import RESERVED
from orchestrator.trainers.description import Description
from orchestrator.trainers.programs.code.kinds import is_source
from orchestrator.words import series

MOST_SETTINGS = 16


class ProgramDescription(Description):
    def subject(self) -> str:
        if call := self.settings.get("trainer.call"):
            return f"the function {call}"
        run = self.settings.get("trainer.run") or ["of our own"]
        modules = run[run.index("-m") + 1 :][:1] if "-m" in run[:2] else []
        scripts = [each for each in run if is_source(Path(each))]
        return f"the program {Path([*modules, *scripts, run[0]][0]).name}"

    def given(self, *but: str) -> str:
        """The user's own settings."""
        own = [key for key in self.settings if not key.startswith(RESERVED) and key not in but]
        return series((self.choice(key, self.settings[key]) for key in own), MOST_SETTINGS)

    def training(self) -> Iterator[str]:
        given = self.given()
        yield f"The baseline was trained by {self.subject()}{f', with {given}' if given else ''}."
        yield "A run's score is its last, and not its best."

    def unset(self, key: str) -> str:
        return super().unset(key) if key.startswith(RESERVED) else f"the default {key}"
