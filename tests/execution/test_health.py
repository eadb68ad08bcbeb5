from orchestrator.execution.health import Device, Health

A, B, C, D = (Device("node", gpu) for gpu in "0123")


def failing(*failures):
    health = Health()
    for trial, device in failures:
        health.failed(trial, [device])
    return health


def test_a_device_is_left_out_by_three_different_trials_with_no_success_between():
    assert failing(("x", A), ("x", A), ("y", A)).suspects({A, B}) == set()
    health = failing(("x", A), ("y", A), ("z", A))
    assert health.suspects({A, B}) == {A}
    health.finished("x", [B])
    assert health.suspects({A, B}) == {A}
    health.finished("w", [A])
    assert health.suspects({A, B}) == set()


def test_a_trial_that_fails_everywhere_clears_the_devices():
    health = failing(("x", A), ("y", A), ("z", A), ("x", B))
    assert not health.hopeless("x", {A, B, C, D})
    health.failed("x", [C])
    assert health.hopeless("x", {A, B, C, D})
    health.blame("x")
    assert health.suspects({A, B, C, D}) == set()


def test_the_last_device_is_never_left_out_and_its_verdict_stands():
    health = failing(*((trial, device) for device in (A, B) for trial in "xyz"), ("w", B))
    assert health.suspects({A, B}) == {A}
    assert health.hopeless("w", {A, B}) and not health.hopeless("new", {A, B})
