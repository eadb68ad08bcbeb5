import textwrap
from functools import partial
from types import SimpleNamespace

import pytest

from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions, SimulatedOptions
from orchestrator.runner import variants
from orchestrator.study.plan import Overrides
from orchestrator.trainers import read_plan, trainer_class
from orchestrator.trainers.contract import Hardware
from orchestrator.workspace import Workspace


@pytest.fixture
def plan(tmp_path):
    """Plans a file's text, or a path. It is the demo unless `data` or the file names a dataset."""

    def make(file, *sets, data=None, **options):
        if isinstance(file, str | bytes):
            content = file if isinstance(file, bytes) else textwrap.dedent(file).encode()
            (file := tmp_path / "study.yaml").write_bytes(content)
        return read_plan(file, Overrides(sets, data, **options))

    return make


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("workspace"))


@pytest.fixture(scope="session")
def dataset(workspace):
    options = DataOptions(simulated=SimulatedOptions(train=8, val=2, test=0))
    return load_dataset(options, workspace.datasets)


@pytest.fixture
def describer(plan, dataset, workspace):
    """As `plan`, described on a few simulated scenes whatever dataset it names."""

    def make(*arguments, precision="fp32", dataset=dataset, **options):
        planned, hardware = plan(*arguments, **options), Hardware("CPU", False, precision)
        trainer = trainer_class(planned.kind)(planned, dataset, hardware, workspace)
        grid, extremes = partial(variants.grid, trainer), partial(variants.extremes, trainer)
        return SimpleNamespace(plan=planned, grid=grid, extremes=extremes)

    return make
