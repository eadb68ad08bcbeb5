"""Packing weights and the code that runs them as an MLflow pyfunc, without pickle."""

import io
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import PIL.Image
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

import nets
from nets.errors import InputError
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.models.weights import load_model, read_header
from nets.usercode import Code
from orchestrator.storage.files import TrialFiles
from orchestrator.trainers.detector.stored import kept_code

REQUIREMENTS = (
    "mlflow",
    "numpy",
    "opencv-python-headless",
    "pandas",
    "pillow",
    "pydantic",
    "safetensors",
    "timm",
    "torch",
    "torchvision",
)


def save_package(folder: Path, weights: Path, run_id: str, lineage: dict[str, str]) -> None:
    loaded = load_model(weights, kept_code(weights))
    spec = loaded.model.spec
    confidence = DEFAULT_CONFIDENCE if loaded.confidence is None else loaded.confidence
    artifacts = {"weights": str(weights)}
    if spec.code:
        artifacts["code"] = str(_packed(spec.code, weights, folder.parent))
    installed = spec.code.libraries if spec.code else {}
    pinned = {name: metadata.version(name) for name in REQUIREMENTS}
    mlflow.pyfunc.save_model(
        str(folder),
        mlflow_model=Model(artifact_path="model", run_id=run_id),
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts=artifacts,
        code_paths=[str(Path(nets.__file__).parent)],
        pip_requirements=[_pinned(*each) for each in sorted({**installed, **pinned}.items())],
        model_config={"device": "auto", "precision": "auto"},
        signature=_signature(confidence),
        input_example=_example(),
        metadata={
            "format": 1,
            "classes": list(spec.classes),
            "image_size": spec.image_size,
            "confidence": confidence,
            **lineage,
        },
    )


def _packed(code: Code, weights: Path, scratch: Path) -> Path:
    if not (TrialFiles(weights.parent).code.exists() or read_header(weights).code is not None):
        raise InputError(
            "This trial was stored without your modules, which may have been edited since. Run "
            "its sweep again: a trial whose code is unchanged is reused, and then keeps it."
        )
    code.save(path := TrialFiles(scratch).code)
    return path


def _signature(confidence: float) -> ModelSignature:
    numbers = [Property(name, DataType.double) for name in ("x1", "y1", "x2", "y2", "score")]
    box = Object([*numbers, Property("label", DataType.long), Property("name", DataType.string)])
    return ModelSignature(
        Schema([ColSpec(DataType.binary, "image")]),
        Schema([ColSpec(Array(box), "detections")]),
        ParamSchema([ParamSpec("confidence", DataType.double, confidence)]),
    )


def _example() -> pd.DataFrame:
    file = io.BytesIO()
    PIL.Image.new("RGB", (32, 32)).save(file, "PNG")
    return pd.DataFrame({"image": [file.getvalue()]})


def _pinned(name: str, version: str) -> str:
    """Without a build suffix such as +cpu, which PyPI does not have and a GPU would not want."""
    return f"{name}=={version.partition('+')[0]}"
