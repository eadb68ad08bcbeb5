"""What this project reads of a Ray cluster file. Ray keeps a copy of that file on the head."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from nets.errors import InputError
from orchestrator.storage.backend import has_credentials
from orchestrator.workspace import Workspace
from orchestrator.yamlfile import read_yaml

HEAD_COPY = Path("~/ray_bootstrap_config.yaml")
HEAD_LABEL = ("orchestrator", "head")
"""Marks a head that the shipped start commands began, so that a stale copy binds no other."""
NO_CREDENTIALS = (
    "Ray would log the credentials in this URI. Put them in each node's ~/.orchestrator/environment"
)


class Metadata(BaseModel):
    """Ray leaves this section to its users."""

    model_config = ConfigDict(extra="forbid")

    storage: str
    gpus_per_node: int = Field(default=0, ge=0)
    workspace: str = "~/runs"
    mlflow_port: int = Field(default=5000, ge=1, le=65535)

    @field_validator("storage", "workspace")
    @classmethod
    def _same_everywhere(cls, location: str) -> str:
        if has_credentials(location):
            raise ValueError(NO_CREDENTIALS)
        if "://" not in location and not location.startswith(("/", "~/")):
            raise ValueError("give an absolute path")
        return location


class Provider(BaseModel):
    type: str
    head_ip: str = ""
    external_head_ip: str = ""
    worker_ips: list[str] = []


class Auth(BaseModel):
    ssh_user: str
    ssh_private_key: str = ""
    ssh_proxy_command: str = ""


class NodeType(BaseModel):
    min_workers: int = 0


class ClusterFile(BaseModel):
    provider: Provider
    auth: Auth
    metadata: Metadata
    available_node_types: dict[str, NodeType] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_yaml(path))
        except ValidationError as error:
            fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "the top level"
        raise InputError(
            f"{path}: {key}: {fault['msg'].removeprefix('Value error, ')}. "
            "`python -m orchestrator.cluster init` writes a file to start from."
        )

    @classmethod
    def of_this_head(cls) -> Self:
        return cls.read(HEAD_COPY.expanduser())

    @property
    def own_machines(self) -> bool:
        return self.provider.type == "local"

    @property
    def size(self) -> int:
        """The nodes to expect, the head included."""
        if self.own_machines:
            return 1 + len(self.provider.worker_ips)
        return 1 + sum(kind.min_workers for kind in self.available_node_types.values())

    @property
    def workspace(self) -> Workspace:
        """As seen from the head."""
        return Workspace(Path(self.metadata.workspace).expanduser().resolve())

    def in_effect(self) -> dict[str, Any]:
        """The keys that the head acts on, where an edit counts only after `ray up`."""
        keys = {f"metadata.{key}": value for key, value in self.metadata}
        return keys | {"provider.worker_ips": sorted(self.provider.worker_ips)}
