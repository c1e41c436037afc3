"""Translation: an encoder and decoder, beam search, and the task that BLEU measures."""
