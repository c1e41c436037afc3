"""Sources, decoding, augmentation and tokenizing."""
