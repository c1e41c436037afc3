"""Search spaces, Sobol points, searches and studies."""
