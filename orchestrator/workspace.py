"""Where things live in a workspace."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    """Paths only: whoever writes a file creates its folder."""

    root: Path

    @property
    def datasets(self) -> Path:
        """Caches that can be rebuilt from the user's data."""
        return self.root / "datasets"

    @property
    def trials(self) -> Path:
        return self.root / "trials"

    @property
    def latencies(self) -> Path:
        return self.root / "latencies"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def mlflow_database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def optuna_database(self) -> Path:
        return self.root / "optuna.db"

    def report(self, study: str) -> Path:
        return self.root / "reports" / study

    def study_file(self, study: str) -> Path:
        """The `orchestrator.records.Study` of the latest run of that name."""
        return self.root / "studies" / f"{study}.json"
