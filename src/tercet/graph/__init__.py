"""The graph that every task reads: names, facts, their index, and splits."""
