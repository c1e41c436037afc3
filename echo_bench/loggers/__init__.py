"""Callbacks that pass each evaluation on to TensorBoard or to Weights & Biases."""
