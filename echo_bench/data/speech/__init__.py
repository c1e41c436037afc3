"""Speech: WAV and FLAC clips with transcripts, their features, and SpecAugment."""
