"""Tables, statistics and figures from a study folder. Needs no JAX."""
