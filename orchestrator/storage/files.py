"""The files in a trial's folder."""

from pathlib import Path

from orchestrator.workspace import Workspace


class TrialFiles:
    """The files of one trial. Those of a finished trial never change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.weights = folder / "weights.safetensors"
        self.code = folder / "code.zip"
        """The snapshot of the user's modules, if the model has any."""
        self.figures = folder / "figures"

    @classmethod
    def of(cls, workspace: Workspace, identity: str) -> "TrialFiles":
        return cls(workspace.trials / identity)

    @property
    def examples(self) -> Path:
        """Predictions drawn on validation images, the same ones for every trial of a study."""
        return self.figures / "predictions.jpg"

    @property
    def matches(self) -> Path:
        """The validation split's `nets.evaluation.Matches`, for resampling images."""
        return self.folder / "matches.safetensors"
