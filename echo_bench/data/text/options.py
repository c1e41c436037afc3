"""How text becomes examples, whatever it is read from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from echo_bench.data.text.vocabulary import MAX_SIZE, MIN_SIZE
from echo_bench.errors import InputError

_RANGES = {
    "vocabulary_size": (MIN_SIZE, MAX_SIZE),
    "sequence_length": (2, 2**16),
    "validation_characters": (1, 10**9),
}


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """The options of a text workload's data.

    Attributes:
        vocabulary_size: The model's number of tokens. Very little text leaves some unused.
        sequence_length: The tokens in an example. A longer document fills several examples.
        validation_characters: How much text to validate on, where there is that much.
        text_field: The field that holds the text of a JSON or TFDS record, or a table's column.
        encoding: The encoding of those files that are not UTF-8 and have no byte-order mark.
        skip_unreadable: Whether to leave out what cannot be read instead of refusing it.
    """

    vocabulary_size: int
    sequence_length: int
    validation_characters: int
    text_field: str = "text"
    encoding: str = "utf-8"
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise InputError(f"{name} is {value:,}. Give a number from {least} to {most:,}.")

    def info(self, vocabulary: Path) -> dict[str, Any]:
        """What `Data.info` holds for text: the model's sizes and the SentencePiece model's path."""
        return {
            "vocabulary_size": self.vocabulary_size,
            "sequence_length": self.sequence_length,
            "vocabulary": str(vocabulary),
        }


def sampled_note(used: int, total: int, unit: str) -> str:
    """The sentence for a given validation split that is used only in part."""
    return (
        f"Validation uses a fixed {used:,} of its split's {total:,} {unit}. "
        "Raise validation_characters to use more."
    )
