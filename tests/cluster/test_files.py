"""cluster.yaml, its cloud variant, and the commands' answers to bad ones."""

import json
import re
from pathlib import Path

import pytest
import yaml

from nets.errors import InputError
from orchestrator import cluster, sweep
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.remote.client import submit

ROOT = Path(__file__).parents[2]
SHIPPED = (ROOT / "cluster.yaml").read_text()


def documented(language):
    page = (ROOT / "docs/cluster.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_the_aws_head_has_a_role_of_its_own_that_may_pass_on_the_workers():
    kinds = yaml.safe_load(documented("yaml"))["available_node_types"]
    head, worker = (kinds[k]["node_config"]["IamInstanceProfile"] for k in ("head", "worker"))
    (statement,) = json.loads(documented("json"))["Statement"]
    assert (statement["Effect"], statement["Action"]) == ("Allow", "iam:PassRole")
    assert statement["Resource"].endswith(f":role/{worker['Name']}") and head != worker


@pytest.mark.parametrize("cloud", [False, True])
def test_both_variants_pass_rays_schema_and_describe_32_gpus(cloud, tmp_path):
    pytest.importorskip("ray", "2.61", "`ray up` needs 2.61, which gives the nodes their token")
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load(SHIPPED)
    if cloud:
        config |= yaml.safe_load(documented("yaml"))
    prepared = prepare_config(config)
    validate_config(prepared)
    assert not any("ray-wheels" in line for line in prepared["worker_setup_commands"])
    for content in (config, prepared):  # The laptop's, and the head's copy.
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(content))
        file = ClusterFile.read(tmp_path / "cluster.yaml")
        assert (file.size, file.metadata.gpus_per_node, file.own_machines) == (8, 4, not cloud)


def test_init_writes_a_file_that_works_from_anywhere_and_overwrites_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster.main(["init"])
    written, shipped = yaml.safe_load(Path("cluster.yaml").read_text()), yaml.safe_load(SHIPPED)
    assert all(Path(source).exists() for source in written.pop("file_mounts").values())
    assert written.items() < shipped.items()
    with pytest.raises(InputError, match="File exists"):
        cluster.main(["init"])


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "cluster.yaml").write_text(SHIPPED, encoding="utf-8-sig", newline="\r\n")
    assert ClusterFile.read(tmp_path / "cluster.yaml") == ClusterFile.read(ROOT / "cluster.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("/shared/checkpoints", "checkpoints", "metadata.storage: give an absolute path"),
        ("/shared/checkpoints", "s3://id:hush@bucket", "metadata.storage: .*credentials"),
        ("/shared/checkpoints", "s3://bucket?secret_key=hush", "metadata.storage: .*credentials"),
        ("gpus_per_node", "gpu_per_node", "metadata.gpu_per_node"),
        ("ssh_user", "user", "auth.ssh_user"),
        (SHIPPED, "", "the top level"),
    ],
    ids=["relative", "password", "query", "misspelt", "missing", "empty"],
)
def test_a_bad_file_is_refused_by_key(tmp_path, old, new, message):
    (tmp_path / "cluster.yaml").write_text(SHIPPED.replace(old, new))
    with pytest.raises(InputError, match=f"cluster.yaml: {message}") as refusal:
        ClusterFile.read(tmp_path / "cluster.yaml")
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("option", "message"),
    [("--address=local", "Keep one"), ("--storage=s3://id:hush@bucket", "credentials")],
)
def test_options_that_cannot_be_submitted(option, message):
    with pytest.raises(InputError, match=message):
        submit(sweep.arguments(["loss", "--cluster=absent.yaml", option]), "")
