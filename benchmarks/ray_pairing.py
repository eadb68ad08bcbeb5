"""Empty trials in Ray's documented pairing: Tune starts a TorchTrainer each, and MLflow logs."""

import argparse
from pathlib import Path

from orchestrator.execution.offline import offline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    import ray
    from ray import train, tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    storage = str(args.folder.resolve())

    def worker(config: dict) -> None:
        train.report({"score": config["seed"]})

    def trial(config: dict) -> None:
        name, callbacks = f"train-{config['seed']}", [TuneReportCallback()]
        TorchTrainer(
            worker,
            train_loop_config=config,
            scaling_config=train.ScalingConfig(num_workers=1),
            run_config=train.RunConfig(name=name, storage_path=storage, callbacks=callbacks),
        ).fit()

    with offline():
        ray.init(address="local", include_dashboard=False)
    logger = MLflowLoggerCallback(f"sqlite:///{storage}/mlflow.db", experiment_name="pairing")
    results = tune.Tuner(
        tune.with_resources(trial, {"cpu": 0.001}),
        param_space={"seed": tune.grid_search(list(range(args.trials)))},
        tune_config=tune.TuneConfig(max_concurrent_trials=int(ray.cluster_resources()["CPU"])),
        run_config=tune.RunConfig(storage_path=storage, callbacks=[logger]),
    ).fit()
    if results.errors:
        raise results.errors[0]


if __name__ == "__main__":
    main()
