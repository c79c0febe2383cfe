"""Files to names and arrays, and back. Nothing here imports PyTorch."""
