"""Speech: clips with transcripts, their features, and SpecAugment."""
