"""Where the time of a training loop goes, and what would save it."""
