"""Drop-ins for any PyTorch training loop. Nothing here knows of graphs or files."""
