import pytest

from orchestrator.sweep import reproducing_command


@pytest.mark.parametrize(
    "uri", ["s3://id:hush/hush@bucket/runs", "s3://bucket/runs?secret_key=hush"]
)
def test_the_recorded_command_holds_no_credentials(monkeypatch, uri):
    monkeypatch.setattr("sys.argv", ["sweep", "study.yaml", "--storage", uri, "--json"])
    command = reproducing_command()
    assert "s3://bucket/runs" in command and "hush" not in command and "--json" not in command
