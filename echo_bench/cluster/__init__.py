"""Turns a sweep into jobs for an engine, such as Slurm. Start reading at engine.py."""
