"""What the networks read: features, structure, ids and labels, and the operators that carry them along edges."""
