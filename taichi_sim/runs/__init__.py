"""Run folders and job folders: writing them, and reading them back."""
