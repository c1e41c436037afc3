"""Turns flags, study files and the defaults of a workload into typed settings."""
