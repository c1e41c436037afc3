"""Graphs: a network that passes messages, and the task of many labels for each graph."""
