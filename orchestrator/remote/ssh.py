"""Running commands on a cluster's nodes. `ray exec` would lose exit codes and mix the streams."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nets.errors import InputError
from orchestrator.cli import BAD_INPUT
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.yamlfile import read_yaml

UNREACHABLE = 255
"""The exit code of `ssh` itself."""
OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "15",
    "ExitOnForwardFailure": "yes",
    "LogLevel": "ERROR",
    "ServerAliveInterval": "15",
    "StrictHostKeyChecking": "accept-new",
}
_ACTIVATE = f"""
if [ ! -r ~/.orchestrator/activate ]; then
  echo "error: the project is not installed on $(uname -n). Run ray up first." >&2; exit {BAD_INPUT}
fi
cd; . ~/.orchestrator/activate; exec "$@"
"""


class Connection:
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, ClusterFile.read(path)
        if not shutil.which("ssh"):
            raise InputError("A cluster is reached through ssh. Install an OpenSSH client.")
        provider, self._key = self.file.provider, self.file.auth.ssh_private_key
        self.head = provider.external_head_ip or provider.head_ip
        if not self.file.own_machines:
            self._ask_cloud()
        if not self.head:
            raise InputError(f"{path}: provider.head_ip is missing. Give the head's address.")
        if self._key and not Path(self._key).expanduser().is_file():
            raise InputError(f"{path}: auth.ssh_private_key: there is no {self._key}. Correct it.")

    def _ask_cloud(self) -> None:
        from ray.autoscaler import sdk

        try:
            self.head = sdk.get_head_node_ip(str(self.path))
            self._key = sdk.bootstrap_config(read_yaml(self.path))["auth"]["ssh_private_key"]
        except Exception as error:  # Each cloud's library has exceptions of its own.
            raise InputError(
                f"{self.path}: cannot find the head ({error}). Run `ray up` first."
            ) from None

    def _ssh(self, host: str, extra: Sequence[str]) -> list[str]:
        options = dict(OPTIONS)
        if host != self.head and self.file.provider.external_head_ip:
            options["ProxyCommand"] = shlex.join(self._ssh(self.head, ["-W", "%h:%p"]))
        elif self.file.auth.ssh_proxy_command:
            options["ProxyCommand"] = self.file.auth.ssh_proxy_command
        key = ["-i", self._key, "-oIdentitiesOnly=yes"] if self._key else []
        settings = [f"-o{name}={value}" for name, value in options.items()]
        return ["ssh", "-T", *key, *settings, *extra, "-l", self.file.auth.ssh_user, "--", host]

    def run(
        self, host: str, *command: str, forward: str = "", **streams: Any
    ) -> subprocess.CompletedProcess[bytes]:
        """`command` in the project's environment on `host`. `forward` is as for `ssh -L`."""
        ssh = self._ssh(host, ["-L", forward] if forward else [])
        remote = shlex.join(["sh", "-c", _ACTIVATE, "sh", *command])
        return subprocess.run([*ssh, remote], **{"stdin": subprocess.DEVNULL, **streams})

    def on_head(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[bytes]:
        """An action of `orchestrator.remote.head`."""
        program = ("python", "-m", "orchestrator.remote.head")
        return self.run(self.head, *program, *arguments, **options)

    def ask(self, *arguments: str, **options: Any) -> bytes:
        """As `on_head`, for an action that must succeed. Gives what it wrote, if that is piped."""
        done = self.on_head(*arguments, **options)
        if done.returncode == UNREACHABLE:
            raise InputError(
                f"{self.path}: no SSH connection to the head, {self.head}. "
                "Check provider.head_ip and auth, and that the machine is on."
            )
        if done.returncode:
            raise SystemExit(done.returncode)  # The head has said why.
        return done.stdout
