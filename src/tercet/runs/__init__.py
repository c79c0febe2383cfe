"""Run folders, their versions and their migrations."""
