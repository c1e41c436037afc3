"""Text: documents from files or TFDS, a vocabulary, and rows of tokens."""

from echo_bench.data.text.load import load_text, text_data
from echo_bench.data.text.options import TextOptions

__all__ = ["TextOptions", "load_text", "text_data"]
