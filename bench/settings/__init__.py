"""Frozen, typed settings, and their composition by Hydra."""
