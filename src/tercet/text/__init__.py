"""Text as terms and as vectors, for link and node tasks alike."""
