"""Knowledge graphs: models, training, ranking, path evidence and queries."""
