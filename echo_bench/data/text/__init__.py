"""Text: documents from files or TFDS, a vocabulary, and rows of tokens."""

from echo_bench.data.text.load import text_data

__all__ = ["text_data"]
