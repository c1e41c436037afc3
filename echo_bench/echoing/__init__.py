"""The echo stage: where, policy and pace, the driver that follows them, and `echo`. NumPy only."""
