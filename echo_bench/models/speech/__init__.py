"""Speech recognition: two encoders, the layers around them, and the CTC task."""
