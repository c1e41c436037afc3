"""`echo()`: the stage in anyone's own training loop."""
