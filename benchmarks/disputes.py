"""Plant errors in the validation labels of a finished study, and count those that its report finds.

python benchmarks/disputes.py STUDY --workspace runs
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from nets.evaluation.metrics import score
from nets.evaluation.outcomes import NONE
from nets.samples import Truth
from orchestrator.analysis.disputes import LIKELY, Dispute, Model, capable, disputes
from orchestrator.analysis.evidence import Evidence
from orchestrator.datasets.parts import keep_boxes
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

Planted = list[tuple[str, int, np.ndarray]]
"""Each error's kind, image and box: the wrong label's, or that of the one that was deleted."""


def plant(truth: Truth, each: int, rng: np.random.Generator) -> tuple[Truth, Planted]:
    """So many labels are deleted, invented, given another class, and moved by half their width."""
    chosen = rng.choice(np.flatnonzero(~truth.crowd), (4, each), replace=False)
    deleted, copied, renamed, moved = chosen
    renamed = renamed[: each * (len(truth.classes) > 1)]
    rows = np.append(np.arange(len(truth.labels)), copied)
    wrong, invented = keep_boxes(truth, rows), np.arange(len(truth.labels), len(rows))
    boxes, labels = wrong.boxes, wrong.labels
    sides = boxes[:, 2:] - boxes[:, :2]
    corners = rng.random((each, 2)) * (truth.sizes[wrong.image[invented]] - sides[invented])
    boxes[invented] = np.hstack([corners, corners + sides[invented]])
    inwards = np.sign(truth.sizes[truth.image[moved], 0] - boxes[moved, 0] - boxes[moved, 2])
    boxes[moved, ::2] += (inwards * sides[moved, 0] / 2)[:, None]
    steps = rng.integers(1, max(len(truth.classes), 2), len(renamed))
    labels[renamed] = (labels[renamed] + steps) % len(truth.classes)
    kinds = {"no label": deleted, "no object": invented, "other class": renamed, "other box": moved}
    planted = [(kind, wrong.image[row], boxes[row]) for kind in kinds for row in kinds[kind]]
    kept = np.setdiff1d(np.arange(len(rows)), deleted)
    return keep_boxes(wrong, kept[np.argsort(wrong.image[kept], kind="stable")]), planted


def planted_kind(dispute: Dispute, truth: Truth, planted: Planted) -> str | None:
    """Of the error that it points at, if any."""
    for kind, image, box in planted:
        if image != dispute.image:
            continue
        if dispute.row != NONE and np.array_equal(truth.boxes[dispute.row], box):
            return kind
        if kind == "no label" and dispute.box:
            centre = np.reshape(dispute.box, (2, 2)).mean(0)
            if (box[:2] < centre).all() and (centre < box[2:]).all():
                return kind
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--workspace", type=Path, default=Path("runs"))
    parser.add_argument("--each", type=int, default=5, help="errors of each kind in a round")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    workspace = Workspace(args.workspace)
    study = Study.load(workspace, args.study)
    evidence = Evidence(study, workspace)
    clean = evidence.validation().part.truth
    found = [evidence.detections(t) for t in study.counted if not t.fold and t.metrics]

    def listed(truth: Truth) -> list[Dispute]:
        models = [Model.of(truth, own, score(truth, own).metrics["confidence"]) for own in found]
        return disputes(capable(models))

    before = listed(clean)
    likely = Counter(each.kind for each in before if each.suspicion >= LIKELY)
    print(f"{len(found)} models, {len(clean.labels)} labels.")
    print(f"With nothing planted: {len(before)} listed, of which likely: {dict(likely)}")
    counts: Counter[tuple[str | None, str]] = Counter()
    for seed in range(args.rounds):
        truth, planted = plant(clean, args.each, np.random.default_rng(seed))
        counts.update((kind, "planted") for kind, _, _ in planted)
        for dispute in listed(truth):
            kind, shown = planted_kind(dispute, truth, planted), dispute.suspicion >= LIKELY
            counts.update({(kind, "listed"): 1, (kind, "likely"): shown})
            counts[kind, "likely, and of that kind"] += shown and kind == dispute.kind
    for kind in dict.fromkeys(kind for kind, _ in counts):
        print(
            f"{kind or 'not planted'}:",
            {k: int(n) for (own, k), n in counts.items() if own == kind},
        )


if __name__ == "__main__":
    main()
