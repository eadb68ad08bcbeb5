"""Packing weights and the code that runs them as an MLflow pyfunc, without pickle."""

import io
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import PIL.Image
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

import nets
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.models.base import ModelSpec
from nets.models.weights import load_model
from orchestrator.remote.modules import imported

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
    loaded = load_model(weights)
    spec = loaded.model.spec
    confidence = DEFAULT_CONFIDENCE if loaded.confidence is None else loaded.confidence
    code, installed = _user_code(spec)
    mlflow.pyfunc.save_model(
        str(folder),
        mlflow_model=Model(artifact_path="model", run_id=run_id),
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts={"weights": str(weights)},
        code_paths=[str(Path(nets.__file__).parent), *code],
        pip_requirements=[_pinned(name) for name in sorted({*REQUIREMENTS, *installed})],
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


def _pinned(name: str) -> str:
    """Without a build suffix such as +cpu, which PyPI does not have and a GPU would not want."""
    return f"{name}=={metadata.version(name).partition('+')[0]}"


def _user_code(spec: ModelSpec) -> tuple[list[str], list[str]]:
    """The paths to copy and the distributions to require, for the user's modules and imports."""
    kinds = [each.kind for each in spec.config.attention if ":" in each.kind]
    pending = {kind.split(":")[0].split(".")[0] for kind in kinds}
    seen = {"nets", *REQUIREMENTS, *sys.stdlib_module_names}
    paths, installed = [], []
    while pending := pending - seen:
        seen.add(name := pending.pop())
        if not (module := find_spec(name)):
            continue  # The model loaded without it.
        path = Path(next(iter(module.submodule_search_locations or []), str(module.origin)))
        if {"site-packages", "dist-packages"} & set(path.parts):
            installed += metadata.packages_distributions().get(name, [])
        else:
            paths.append(str(path))
            for source in [path] if path.suffix == ".py" else path.rglob("*.py"):
                pending.update(imported(source))
    return paths, installed
