"""Runs AlgoPerf's JAX submissions as they were published."""
