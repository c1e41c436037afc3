"""The commands as Python calls, for notebooks and scripts."""
