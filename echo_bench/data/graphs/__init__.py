"""Graphs with labels: molecules from SMILES, and the data sets of the Open Graph Benchmark."""
