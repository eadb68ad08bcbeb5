import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import requests

from nets.errors import InputError
from orchestrator import ui
from orchestrator.tracking.registry import register_champion
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.detector.package import save_package
from orchestrator.workspace import Workspace
from tests.programs.conftest import alive, wait_for


@pytest.fixture
def start_ui(start, workspace, port):
    """Serves the workspace's database, which also makes it a tracking server for others."""
    command = [sys.executable, "-m", "orchestrator.ui", "--workspace", workspace.root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    variables = dict(os.environ)
    return lambda: start([*command, "--port", str(port)], port, env=variables, **pipes)


@pytest.mark.slow
@pytest.mark.engine
def test_the_ui_listens_on_loopback_and_stops_on_ctrl_c(workspace, make_study, start_ui, port):
    study = make_study({"none": [0.3]})
    with Tracker(workspace, study):
        pass
    server = start_ui()
    figure = {"run_uuid": study.trials[0].run_id, "path": "figures/predictions.jpg"}
    answer = requests.get(f"http://127.0.0.1:{port}/get-artifact", figure, timeout=60)
    assert answer.text == "figure of none0"
    assistant = f"http://127.0.0.1:{port}/ajax-api/3.0/mlflow/assistant/config"
    assert requests.get(assistant, timeout=60).status_code == 404
    if sys.platform == "linux":  # where this fails if the UI listens on every address
        socket.create_server(("127.0.0.2", port)).close()

    output = server.stdout.readline() + server.stdout.readline()
    server.send_signal(signal.SIGINT)
    _, errors = server.communicate()
    assert (server.returncode, errors) == (130, "")
    socket.create_server(("127.0.0.1", port)).close()
    assert f"placement: http://127.0.0.1:{port}/#/experiments/1/runs?" in output


@pytest.mark.slow
def test_the_server_ends_with_a_killed_command(start_ui):
    command = start_ui()
    started = psutil.Process(command.pid).children(recursive=True)
    command.kill()
    assert started
    wait_for(lambda: not alive([each.pid for each in started]))


def test_a_taken_port_is_refused(workspace, port):
    with socket.create_server(("127.0.0.1", port)), pytest.raises(InputError, match="--port"):
        ui.main(["--workspace", str(workspace.root), "--port", str(port)])


@pytest.mark.slow
def test_a_damaged_database_is_named(workspace):
    workspace.mlflow_database.write_text("not SQLite" * 100)
    with pytest.raises(InputError, match="not a database"):
        ui.main(["--workspace", str(workspace.root), "--port", "0"])


def test_an_outage_is_reported_without_the_password(
    workspace, make_study, port, monkeypatch, capfd
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{port}")
    study = make_study({"none": [0.3]})
    with Tracker(workspace, study, patience=0):
        pass
    print(register_champion(workspace, study, study.trials[0], save_package))
    ui.main([])
    output, errors = capfd.readouterr()
    assert "No model was registered" in output
    assert "Connection refused" in errors
    assert "run the same command again" in errors
    assert "hunter2" not in output + errors + (workspace.logs / "mlflow.log").read_text()


@pytest.mark.slow
def test_a_server_that_never_answers_is_given_up_on(workspace, make_study, port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    study = make_study({"none": [0.3]})
    with (
        socket.create_server(("127.0.0.1", port)),
        Tracker(workspace, study, patience=0) as tracker,
    ):
        assert not tracker.flush()


@pytest.mark.slow
def test_everything_arrives_once_the_server_is_back(
    client, make_study, start_ui, port, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{port}")
    laptop = Workspace(tmp_path / "laptop")
    study = make_study({"none": [0.3, 0.4]}, command="sweep --storage s3://ada:hunter2@bucket")
    study.trials[1].status = "running"
    server = start_ui()
    with Tracker(laptop, study, patience=0) as tracker:
        assert tracker.flush()
        server.send_signal(signal.SIGINT)
        server.wait()
        study.trials[1].history.append({"epoch": 4, "loss": 0.1})
        study.trials[1].status = "finished"
        assert not tracker.flush()
        start_ui()
        while not tracker.flush():
            pass
    runs = client.search_runs(["1"])
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    assert [m.step for m in client.get_metric_history(study.trials[1].run_id, "loss")] == [
        1,
        2,
        3,
        4,
    ]
    assert "hunter2" not in str(runs)
