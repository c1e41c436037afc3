"""Flax models, and the tasks that give their outputs a loss and metrics."""
