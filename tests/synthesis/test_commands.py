"""`synthesize`, and sweeps with generated images, on real Ray and MLflow."""

import csv
import json
import time

import psutil
import pytest
from mlflow import MlflowClient

from orchestrator.reference import ROOT

NO_SIFID = "--set=synthetic.inception=null"
DETECTOR = "quick: {model.width: 0.125, train.image_size: 32, train.epochs: 2, train.batch: 4, "
DETECTOR += "train.micro_batch: 2, train.precision: fp32, synthetic.images: 4}\n"


def runs(folder, name):
    uri = f"sqlite:///{folder / 'runs/mlflow.db'}"
    client = MlflowClient(uri, uri)
    found = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return client, [run for run in found if "identity" in run.data.tags]


def results(folder, name):
    return list(csv.DictReader((folder / f"runs/reports/{name}/results.csv").open()))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*/*.*")}


@pytest.fixture(scope="module")
def made(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthesize")
    output, errors = command("synthesize", folder, "--out=out", "--samples=2", "--json", NO_SIFID)
    return folder, json.loads(output), errors, files(folder / "out")


@pytest.mark.slow
@pytest.mark.engine
def test_it_writes_a_model_labelled_yolo_dataset(made):
    folder, summary, errors, written = made
    record = json.loads((folder / "out/generated.json").read_text())
    assert (summary["images"], summary["labels"], record["labels"]) == (4, *["model-labelled"] * 2)
    assert [each["accepted"] for each in summary["sources"]] == [2, 2]
    assert written["classes.txt"] == b"pier\nship\n"
    assert len(written) == 9
    for name, origin in record["images"].items():
        assert origin["source"].startswith("images/train/")
        assert written[f"{name}.png"].startswith(b"\x89PNG")
        assert written[f"{name}.txt"].startswith(b"1 0.")
    assert "SIFID is unavailable" in errors
    assert summary["sifid_layer"] is None
    assert not any("sifid" in each for each in summary["sources"])


@pytest.mark.slow
@pytest.mark.engine
def test_mlflow_has_each_source_s_losses_scores_generator_and_sheets(made):
    client, children = runs(made[0], "synthesize-quick")
    assert len(children) == 2
    for run in children:
        run_id = run.info.run_id
        assert run.info.status == "FINISHED"
        assert {"diversity", "reconstruction_error", "accepted"} <= set(run.data.metrics)
        curve = client.get_metric_history(run_id, "loss/wasserstein")
        assert sorted(point.step for point in curve) == list(range(3, 73, 3))
        assert "weights.safetensors" in {each.path for each in client.list_artifacts(run_id)}
        sheets = {each.path for each in client.list_artifacts(run_id, "figures")}
        assert sheets == {"figures/stages.jpg", "figures/samples.jpg"}


@pytest.mark.slow
@pytest.mark.engine
def test_a_rerun_trains_nothing_and_keeps_corrections(made, command):
    folder, out = made[0], made[0] / "out"
    corrected, removed, *_ = sorted(out.glob("labels/generated-*.txt"))
    corrected.write_text("0 0.5 0.5 0.1 0.1\n")
    removed.unlink()
    (out / "images" / f"{removed.stem}.png").unlink()
    before = files(out)
    output, _ = command("synthesize", folder, "--out=out", "--samples=3", NO_SIFID)
    assert "Training" not in output
    assert "Wrote 2 new images" in output
    assert before.items() <= files(out).items()
    assert not removed.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out=taken"], "did not write it"),
        (["--out=."], "holds the workspace"),
        (["--out=out", "--samples=0"], "--samples 0"),
        (["--out=out", "--sources=0"], "synthetic.sources"),
        (["--out=out", "--sources=1", "--sources=2"], "at most one count"),
        (["--out=out", "--set=train.lr=1"], "belongs to sweeps"),
        (["--out=out", "--set=gan.stage=4"], "Did you mean 'gan.stages'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(command, tmp_path, arguments, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/mine.txt").write_text("mine")
    assert message in command("synthesize", tmp_path, *arguments, keys={}, code=2)[1]
    assert [path.name for path in tmp_path.rglob("*")] == ["taken", "mine.txt"]


@pytest.mark.slow
@pytest.mark.engine
def test_a_killed_worker_changes_no_sample(made, command, tmp_path):
    process = command.start("synthesize", tmp_path, "--out=out", "--samples=2", NO_SIFID)
    while not list(tmp_path.glob("runs/trials/*/weights.safetensors")):
        assert process.poll() is None
        time.sleep(0.005)
    for child in psutil.Process(process.pid).children(recursive=True):
        if "RayTrainWorker" in " ".join(child.cmdline()):
            child.kill()
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    assert "continuing from its checkpoint" in output
    assert files(tmp_path / "out") == made[3]


@pytest.mark.slow
@pytest.mark.engine
def test_a_sweep_trains_its_gans_once_and_only_adds_to_training(command, tmp_path):
    space = (ROOT / "search_spaces/gan_augmentation.yaml").read_text()
    quick = next(line for line in space.splitlines(keepends=True) if line.startswith("quick:"))
    (tmp_path / "space.yaml").write_text(space.replace(quick, DETECTOR))
    command("sweep", tmp_path, "space.yaml", "--seeds=2")
    rows = results(tmp_path, "gan_augmentation-quick")
    assert [row["status"] for row in rows] == ["finished"] * 8
    weights = [tmp_path / "runs/trials" / row["identity"] / "weights.safetensors" for row in rows]
    assert len({path.read_bytes() for path in weights}) == 8
    assert len(runs(tmp_path, "gan_augmentation-quick-gans")[1]) == 2
    assert len(list(tmp_path.glob("runs/generated/*/samples.zip"))) == 2
    children = runs(tmp_path, "gan_augmentation-quick")[1]
    assert len({run.data.tags["validation_digest"] for run in children}) == 1
    page = (tmp_path / "runs/reports/gan_augmentation-quick/report.html").read_text()
    assert "4 model-labelled images" in page and "4 images for pasting" in page
    assert "ConSinGAN" not in command("sweep", tmp_path, "space.yaml", "--seeds=2")[0]


@pytest.mark.slow
def test_a_search_over_gan_settings_trains_each_candidate_s_gans_first(command, tmp_path):
    search = "search: {trials: 2, halving: false, finalists: 1, "
    search += "space: {gan.lr_scale: {choices: [0.3, 0.6]}}}\n"
    (tmp_path / "space.yaml").write_text(DETECTOR + search)
    command("sweep", tmp_path, "space.yaml", "--seeds=1", "--set=resources.workers=2")
    assert {row["status"] for row in results(tmp_path, "space-quick")} == {"finished"}
    assert len(list(tmp_path.glob("runs/trials/*/figures/stages.jpg"))) == 4


@pytest.mark.slow
def test_tuning_ranks_by_sifid_and_never_goes_on_without_it(command, tmp_path):
    keys = {
        key: value
        for key, value in command.keys.items()
        if key not in ("gan.stages", "synthetic.labels")
    }
    arguments = ["sweep", tmp_path, "gan_tuning", "--trials=2", "--seeds=2", "--json"]
    assert "ranks by SIFID" in command(*arguments, NO_SIFID, keys=keys, code=2)[1]
    summary = json.loads(command(*arguments, keys=keys)[0])
    baseline, *finalists = summary["variants"]
    assert baseline["name"] == "baseline"
    assert all(each["trials"] == {"finished": 2} and each["mean"] > 0 for each in finalists)
    assert [guard["metric"] for guard in summary["guards"]] == ["diversity"]
    assert len(runs(tmp_path, "gan_tuning-quick")[1]) == 8
    page = (tmp_path / "runs/reports/gan_tuning-quick/report.html").read_text()
    assert "Samples of the baseline" in page
    assert json.loads(command(*arguments, keys=keys)[0])["variants"] == summary["variants"]
