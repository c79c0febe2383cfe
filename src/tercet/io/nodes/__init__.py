"""Node tasks: a graph with a target, labels and a split."""
