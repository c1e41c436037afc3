"""Files that hold many records each, and are read in large blocks."""
