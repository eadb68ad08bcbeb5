"""Packing weights and the code that runs them as an MLflow pyfunc, without pickle."""

from pathlib import Path

from nets.errors import InputError
from nets.models.weights import load_model, read_header
from nets.usercode import Code
from orchestrator.storage.files import TrialFiles
from orchestrator.trainers.detector.stored import kept_code
from orchestrator.trainers.package import save_pyfunc


def save_package(folder: Path, weights: Path, run_id: str, lineage: dict[str, str]) -> None:
    loaded = load_model(weights, kept_code(weights))
    spec, artifacts = loaded.model.spec, {"weights": weights}
    if spec.code:
        artifacts["code"] = _packed(spec.code, weights, folder.parent)
    facts = {"classes": list(spec.classes), "image_size": spec.image_size}
    save_pyfunc(
        folder,
        run_id,
        loader="nets.evaluation.streaming:open_packaged",
        artifacts=artifacts,
        facts={**facts, "confidence": loaded.confidence, **lineage},
        requirements=("safetensors", "timm", "torch", "torchvision"),
        libraries=spec.code.libraries if spec.code else {},
    )


def _packed(code: Code, weights: Path, scratch: Path) -> Path:
    if not (TrialFiles(weights.parent).code.exists() or read_header(weights).code is not None):
        raise InputError(
            "This trial was stored without your modules, which may have been edited since. Run "
            "its sweep again: a trial whose code is unchanged is reused, and then keeps it."
        )
    code.save(path := TrialFiles(scratch).code)
    return path
