"""Training the user's own Ultralytics, a release or a fork, in the interpreter that has it."""
