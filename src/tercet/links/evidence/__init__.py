"""The sources of evidence that the blend reads."""
