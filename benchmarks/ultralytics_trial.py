"""An Ultralytics trial against that installation's own training, on the same splits and settings.

--peer is a command such as "yolo detect train data={data} project={out} device=cpu". Each --set
that is an argument of train() is added to it. `trial` is the trial's time in its worker, from the
start of its interpreter to its last score. `sweep` adds planning, Ray, MLflow and the report.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from matplotlib.font_manager import findfont

from benchmarks.measure import filled, measure, module, parser_for, sets, show
from orchestrator.datasets.export import export_splits
from orchestrator.datasets.load import load_dataset
from orchestrator.study.record import Study
from orchestrator.trainers import read_plan
from orchestrator.workspace import Workspace


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--python", required=True, help="the interpreter that has Ultralytics")
    parser.add_argument("--peer", required=True, help="its own training command")
    parser.add_argument("--threads", type=int, default=1, help="of each side")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, workspace = Path(name), Workspace(Path(name, "runs"))
        study = {
            "name": "timed",
            "seeds": 1,
            "trainer": {"kind": "ultralytics", "python": str(Path(args.python).absolute())},
            "settings": {"data.path": str(Path(args.data).resolve())},
        }
        (file := folder / "study.yaml").write_text(json.dumps(study))
        options = sets([*args.set, f"resources.threads={args.threads}"])
        sweep = measure(module("orchestrator.sweep", file, "--workspace", workspace.root, *options))
        (trial,) = Study.load(workspace, "timed").trials
        show("sweep", sweep.figures())
        show("trial", {"wall_s": trial.seconds, "map50_95": trial.metrics["map50_95"]})

        dataset = load_dataset(read_plan(file).base.data, workspace.datasets)
        data = export_splits({"train": dataset.train, "val": dataset.val}, folder / "data")
        # Its settings are private, and a font of that name keeps it from downloading one.
        os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(folder))
        (folder / "Ultralytics").mkdir()
        for place in (folder, folder / "Ultralytics"):
            shutil.copy(findfont("DejaVu Sans"), place / "Arial.ttf")
        command = [*filled(args.peer, data=data, out=folder / "peer"), *args.set]
        peer = show("peer", measure(command, args.threads).figures())
        show("trial / peer", {"wall_s": trial.seconds / peer["wall_s"]})


if __name__ == "__main__":
    main()
