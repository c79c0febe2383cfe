"""Node classification and regression with graph networks."""
