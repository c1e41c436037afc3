"""What `echo` knows of other libraries: their loaders, and the forms of their batches."""
