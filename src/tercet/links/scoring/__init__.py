"""From evidence to scores, ranks and probabilities."""
