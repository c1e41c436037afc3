"""The echo stage: plan, buffer and stream. NumPy only."""
