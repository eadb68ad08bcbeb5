"""Where trials keep their checkpoints and results, which every node can reach."""
