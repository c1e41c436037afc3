"""MRI slices: volumes of k-space or of images, and masks that undersample them."""
