"""The figures of a report: their rows, their marks and their style."""
