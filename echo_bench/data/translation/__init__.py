"""Parallel text: sentences with their translations, from files or from TFDS."""
