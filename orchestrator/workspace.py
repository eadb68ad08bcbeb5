"""Where things live in a workspace."""

from dataclasses import dataclass
from pathlib import Path

from nets.errors import InputError

NETWORK_FILE_SYSTEMS = {
    *("afs", "beegfs", "ceph", "cifs", "gpfs", "lustre", "nfs", "nfs4", "panfs", "smb3", "smbfs"),
    *("ceph-fuse", "gcsfuse", "glusterfs", "juicefs", "rclone", "s3fs", "sshfs", "wekafs"),
}


@dataclass
class Workspace:
    """Paths only: whoever writes a file creates its folder."""

    root: Path

    def __post_init__(self) -> None:
        self.datasets = self.root / "datasets"
        """Caches that can be rebuilt from the user's data."""
        self.trials = self.root / "trials"
        self.latencies = self.root / "latencies"
        self.pictures = self.root / "pictures"
        """The crops and heat maps that reports have drawn."""
        self.fingerprints = self.root / "fingerprints"
        """What each version of edited code, timm's networks and the user's modules computes."""
        self.memos = self.root / "memos"
        """What each version of this project has measured of its own models and code."""
        self.studies = self.root / "studies"
        self.logs = self.root / "logs"
        self.submissions = self.root / "submissions"
        """On a cluster's head: the files, output and exit code of each sweep sent to it."""
        self.mlflow_database = self.root / "mlflow.db"
        self.artifacts = self.root / "artifacts"
        self.optuna_database = self.root / "optuna.db"

    def report(self, study: str) -> Path:
        return self.root / "reports" / study

    def study_copy(self, study: str) -> Path:
        """The folder with its search-space file and the user's code, as its latest run had them."""
        return self.studies / f"{study}.files"

    def study_file(self, study: str) -> Path:
        """The `orchestrator.study.record.Study` of the latest run of that name."""
        return self.studies / f"{study}.json"


def require_local_disk(database: Path, setting: str = "--workspace") -> None:
    """Refuse a SQLite file on a network file system, whose locks SQLite cannot rely on."""
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[folder] for folder in database.resolve().parents if folder in kinds), "")
    if kind.removeprefix("fuse.") in NETWORK_FILE_SYSTEMS:
        raise InputError(
            f"{database} would be on a network file system ({kind}), where SQLite can be "
            f"corrupted. Point {setting} at a local disk. Only --storage needs to be shared."
        )
