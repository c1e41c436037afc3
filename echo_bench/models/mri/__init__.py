"""MRI: a U-Net, and the task of restoring a slice from part of its k-space."""
