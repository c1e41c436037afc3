"""The input of the trainer: from a split, through the echo, to the devices."""
