"""Running a study: Ray Tune, Ray Train and Optuna."""
