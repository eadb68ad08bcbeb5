import numpy as np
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


@pytest.fixture(scope="session")
def make_curved(make_study):
    """A study with curves, classes and costs, whose variants go from the best to the worst."""

    def make(count, names=(), **fields):
        names = ["base", *names, *(f"variant-{n}" for n in range(len(names) + 1, count))]
        draw = np.random.default_rng(count)
        gains = [0, *np.linspace(0.06, -0.1, count - 1)]
        scores = 0.5 + np.c_[gains] + draw.normal(0, 0.004, (count, 3))
        study = make_study(dict(zip(names, scores.tolist(), strict=True)), **fields)
        for index, variant in enumerate(study.variants):
            variant.cost = {"parameters": 6e6 + 3e5 * index, "gflops": 13.2, "latency_ms": 4.0}
        for trial in study.trials:
            score = trial.metrics["map50_95"]
            others = ("precision", "recall", "f1", "map50", "class/ship/map50_95", "test/map50_95")
            trial.metrics |= dict.fromkeys(others, score)
            trial.history = [
                {"epoch": n, "loss": 1 / (n * score), "map50_95": score * (1 - 0.7**n)}
                for n in range(1, 13)
            ]
        return study

    return make
