"""Four machines on a private network with no route outside: a laptop, a head and two workers.

Each has its own network, mounts, processes, host name and home, and runs a real sshd. They share
/srv/shared, as if by NFS, and borrow this interpreter's libraries, so that pip downloads nothing.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
ADDRESSES = {"laptop": "10.77.0.1", "head": "10.77.0.2", "one": "10.77.0.3", "two": "10.77.0.4"}
TOOLS_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--uts", "--kill-child", "--mount-proc"]
LIBRARIES = sysconfig.get_path("purelib")
BOOT = """
set -e
name=$1 disk=$2 shared=$3; shift 3
hostname "$name"
ip link set lo up
mount --bind "$disk" /srv
mount --bind "$shared" /srv/shared
for file in passwd hosts; do mount --bind /srv/etc/$file /etc/$file; done
for folder in /run /dev/shm /sys/bus; do mount -t tmpfs none $folder; done
for kept in "$@"; do mkdir -p "/srv$kept"; mount --bind "$kept" "/srv$kept"; done
mount --rbind /srv/tmp /tmp
mkdir /run/sshd
"$(command -v sshd)" -f /srv/etc/sshd_config -E /srv/sshd.log
echo up
read -r
"""
SSHD = """
HostKey /srv/home/.ssh/key
AuthorizedKeysFile /srv/home/.ssh/key.pub
PasswordAuthentication no
StrictModes no
PidFile none
"""
BASHRC = f"""
export PATH=/srv/bin:/usr/bin:/bin PYTHONPATH=/srv/bin:{shlex.quote(LIBRARIES)}
export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_CONFIG_FILE=/dev/null PIP_ROOT_USER_ACTION=ignore
export OMP_NUM_THREADS=1 CUDA_VISIBLE_DEVICES= RAY_OVERRIDE_RESOURCES='{{"CPU": 1}}'
"""
# Every Python process notes the hosts that it looks up, or opens a TCP connection to.
CONTACTS = """
import sys

def note(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and arguments[0].type == 1 and type(arguments[1]) is tuple:
        host = arguments[1][0]
    else:
        return
    with open("/srv/contacts", "a") as file:
        print(host, file=file)

sys.addaudithook(note)
"""


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return value


class Host:
    def __init__(self, name, folder):
        self.name, self.address, self.disk = name, ADDRESSES[name], folder / name
        self.home = self.disk / "home"
        files = {
            "etc/passwd": "lab:*:0:0::/srv/home:/bin/bash\nsshd:*:99:99::/run/sshd:/bin/false\n",
            # As on Debian and Ubuntu, a machine's own name leads to loopback.
            "etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {name}\n",
            "etc/sshd_config": SSHD,
            "home/.bashrc": BASHRC,
            "bin/sitecustomize.py": CONTACTS,
            "bin/ray": "#!/usr/bin/env python\nfrom ray.scripts.scripts import main\nmain()\n",
        }
        for path, text in files.items():
            (self.disk / path).parent.mkdir(parents=True, exist_ok=True)
            (self.disk / path).write_text(text)
        (self.disk / "bin/ray").chmod(0o755)
        for link in ("python", "python3"):
            (self.disk / "bin" / link).symlink_to(Path(sys.executable).resolve())
        for empty in ("tmp", "shared"):
            (self.disk / empty).mkdir()
        shutil.copytree(folder / "keys", self.home / ".ssh")
        kept = [path for path in (sys.base_prefix, LIBRARIES) if path.startswith("/tmp/")]
        self.power = subprocess.Popen(
            [*UNSHARE, "bash", "-c", BOOT, "boot", name, self.disk, folder / "shared", *kept],
            env={"PATH": TOOLS_PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.power.stdout.readline() == b"up\n"
        (self.init,) = psutil.Process(self.power.pid).children()

    def ip(self, *commands):
        enter = ["nsenter", "--target", str(self.init.pid), "--net", "ip", "-batch", "-"]
        lines = "\n".join(commands).encode()
        subprocess.run(enter, input=lines, env={"PATH": TOOLS_PATH}, check=True)

    def start(self, command):
        """A shell command, as if typed there."""
        enter = ["nsenter", "--target", str(self.init.pid), "--net", "--mount", "--pid", "--uts"]
        return subprocess.Popen(
            [*enter, "bash", "--norc", "-c", f"cd; . ~/.bashrc; {command}"],
            env={"HOME": "/srv/home", "PATH": TOOLS_PATH},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, command, code=0):
        process = self.start(command)
        output, errors = process.communicate(timeout=1200)
        assert process.returncode == code, output + errors
        return output, errors

    def processes(self):
        """The command line of each."""
        lines = []
        for process in self.init.children(recursive=True) if self.on else ():
            with suppress(psutil.Error):
                lines.append(" ".join(process.cmdline()))
        return lines

    @property
    def on(self):
        return self.power.poll() is None

    def pull_the_plug(self):
        """The link goes first, so that no connection is closed politely."""
        if self.on:
            self.ip("link set eth0 down")
            self.init.send_signal(signal.SIGKILL)
            self.power.communicate()


class Lab:
    wait_for = staticmethod(wait_for)

    def __init__(self, folder, stack):
        self.shared = folder / "shared"
        self.shared.mkdir()
        (folder / "keys").mkdir()
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "keys/key"]
        subprocess.run(keygen, check=True)
        self.hosts = []
        for name in ADDRESSES:
            self.hosts.append(Host(name, folder))
            stack.callback(self.hosts[-1].pull_the_plug)
        self.laptop, *self.nodes = self.hosts
        self.head, *self.workers = self.nodes
        self.laptop.ip("link add name eth0 type bridge")
        for node in self.nodes:
            self.laptop.ip(
                f"link add name to-{node.name} type veth peer name eth0 netns {node.init.pid}",
                f"link set to-{node.name} master eth0 up",
            )
        for host in self.hosts:
            host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")

    def check_out(self):
        """The project on the laptop, with only the user's fields of cluster.yaml changed."""
        text = (ROOT / "cluster.yaml").read_text()
        for mount in re.findall(r": \./(\S+)$", text, re.MULTILINE):
            copy = shutil.copytree if (ROOT / mount).is_dir() else shutil.copy
            copy(ROOT / mount, self.laptop.home / mount)
        fields = {
            "head_ip": self.head.address,
            "worker_ips": f"[{', '.join(worker.address for worker in self.workers)}]",
            "ssh_user": "lab",
            "ssh_private_key": "~/.ssh/key",
            "storage": "/srv/shared/checkpoints",
        }
        for key, value in fields.items():
            text, count = re.subn(rf"(?m)^  {key}: .*", f"  {key}: {value}", text)
            assert count == 1
        (self.laptop.home / "cluster.yaml").write_text(text)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    for tool in ("unshare", "nsenter", "ip", "ssh", "sshd", "rsync"):
        if not shutil.which(tool, path=TOOLS_PATH):
            pytest.skip(f"needs {tool}")
    links = "ip link add name br type bridge && ip link add name one type veth peer name two"
    trial = subprocess.run(
        [*UNSHARE, "sh", "-c", links], env={"PATH": TOOLS_PATH}, capture_output=True
    )
    if trial.returncode:
        pytest.skip("needs the right to make namespaces, bridges and veth pairs")
    with ExitStack() as stack:
        lab = Lab(tmp_path_factory.mktemp("lab"), stack)
        lab.check_out()
        lab.laptop.run("ray up --yes cluster.yaml")
        yield lab


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a program on the PATH that answers as nvidia-smi does on a machine with two GPUs."""
    program = tmp_path / "nvidia/nvidia-smi"
    program.parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(driver, capability="8.9"):
        program.write_text(
            f'#!/bin/sh\ncase "$1" in *compute_cap) value={capability};; *) value={driver};; esac\n'
            "echo $value; echo $value\n"
        )
        program.chmod(0o755)
        return program

    return install
