import pytest

from orchestrator.study.record import Study, Trial, Variant
from orchestrator.trainers.detector.metrics import METRICS


@pytest.fixture(scope="session")
def make_study():
    """From each variant's results by seed: a score, or the status of a trial that has none."""

    def make(results, levels=None, **fields):
        variants = [
            Variant(
                name=name,
                levels=(levels or {}).get(name, {"attention": name}),
                settings={},
                initialisation="from scratch",
                cost={"parameters": 6e6 + 1e4 * index, "gflops": 13.2},
            )
            for index, name in enumerate(results)
        ]
        trials = [
            Trial(
                identity=f"{index}-{seed}",
                variant=name,
                seed=seed,
                status=result if isinstance(result, str) else "finished",
                metrics={} if isinstance(result, str) else {"map50_95": result},
            )
            for index, name in enumerate(results)
            for seed, result in enumerate(results[name])
        ]
        defaults = {
            "name": "study",
            "question": "Does attention help?",
            "command": "python -m orchestrator.sweep study.yaml",
            "metrics": METRICS,
            "metric": "map50_95",
            "margin": None,
            "seeds": max(map(len, results.values())),
            "baseline": next(iter(results)),
            "factors": {"attention": list(results)},
            "dataset": "simulated",
            "dataset_digest": "0" * 32,
            "validation_digest": "1" * 32,
            "code_version": "0.1.0",
        }
        return Study(variants=variants, trials=trials, **defaults | fields)

    return make
