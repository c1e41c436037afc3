"""Labelled images in NumPy's files."""
