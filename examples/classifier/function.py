import spirals


def main(trial):
    for epoch, metrics in enumerate(spirals.train(**trial.settings), start=1):
        trial.report(epoch=epoch, **metrics)
    return metrics
