"""From tables and graph formats to facts."""
