"""Turns a study into jobs for Slurm, Cloud TPU or SkyPilot, which do the scheduling."""
