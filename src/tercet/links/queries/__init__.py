"""Multi-hop queries: from SPARQL to a tree, and from a tree to known and predicted answers."""
