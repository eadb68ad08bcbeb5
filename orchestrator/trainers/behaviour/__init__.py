"""What the built-in code computes, so that an edit retrains trials and a refactoring does not.

Each part of training, such as one box loss or one optimiser, has a probe that runs it on a fixed
input. The few numbers that sum up the outcome are the part's fingerprint.
"""
