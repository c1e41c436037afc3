"""Reads data. The modules here serve every kind of data, and each kind has a folder."""
