from orchestrator.study.record import Study, Trial, Variant
from orchestrator.synthesis.report import summary_json, write_report
from orchestrator.workspace import Workspace

SCORES = {"baseline": (0.5, 0.6), "<copier>": (0.01, 0.05), "sharper": (0.3, 0.6)}


def study():
    variants = [
        Variant(name=name, levels={"f": name}, settings={}, initialisation="", cost={})
        for name in SCORES
    ]
    trials = [
        Trial(
            identity=f"{name}{seed}",
            variant=name,
            seed=seed,
            status="finished",
            metrics={"sifid": sifid * (1 + noise), "diversity": diversity * (1 - noise)},
        )
        for name, (sifid, diversity) in SCORES.items()
        for seed, noise in enumerate([-0.02, 0, 0.03])
    ]
    texts = [
        "question",
        "command",
        "dataset",
        "dataset_digest",
        "validation_digest",
        "code_version",
    ]
    return Study(
        name="gans",
        metric="sifid",
        margin=None,
        seeds=3,
        baseline="baseline",
        factors={},
        variants=variants,
        trials=trials,
        **dict.fromkeys(texts, ""),
    )


def test_copying_the_source_is_not_rewarded():
    summary = summary_json(study())
    copier = summary["variants"][1]["differences"]
    assert (copier["sifid"]["verdict"], copier["diversity"]["verdict"]) == ("better", "worse")
    assert copier["sifid"]["low"] < copier["sifid"]["difference"] < copier["sifid"]["high"] < 0
    assert summary["best"] == "sharper"


def test_names_stay_text(tmp_path):
    page = (write_report(study(), Workspace(tmp_path)) / "report.html").read_text()
    assert "&lt;copier&gt;" in page
    assert "<copier>" not in page
