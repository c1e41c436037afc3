"""Cuts documents into passages of bounded size, and samples them by their content."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

PASSAGE_CHARACTERS = 2048


class Passage(NamedTuple):
    """A piece of a document. `last` says that the document ends with it."""

    text: str
    last: bool

    @property
    def rank(self) -> int:
        """A number that looks random and depends only on the text, so copies share it."""
        return int.from_bytes(hashlib.blake2b(self.text.encode(), digest_size=8).digest())


def passages(documents: Iterable[str]) -> Iterator[Passage]:
    """Each document that is not blank, cut before a space where it has one.

    A document's passages join to the document with one space in front, which gives its first
    word the same tokens as it has elsewhere.
    """
    for document in documents:
        text = " " + document.replace("\r\n", "\n").lstrip("\ufeff").strip()
        start = 0
        while len(text) - start > PASSAGE_CHARACTERS:
            most = start + PASSAGE_CHARACTERS
            space = text.rfind(" ", start + 1, most + 1)
            end = space if space > 0 else most
            yield Passage(text[start:end], False)
            start = end
        if len(text) > 1:
            yield Passage(text[start:], True)


class Sample:
    """The distinct passages of lowest (or highest) rank that first reach a number of characters.

    That is a uniform sample, drawn in one pass and bounded memory, and it does not depend on the
    order of the passages or on how they are spread over files.
    """

    def __init__(self, characters: int, *, highest: bool = False) -> None:
        self._room = characters
        self._sign = 1 if highest else -1
        self._heap: list[int] = []
        self._kept: dict[int, Passage] = {}

    def add(self, rank: int, passage: Passage) -> None:
        key = self._sign * rank
        if self._room <= 0 and key < self._heap[0]:
            return
        if key in self._kept:
            self._kept[key] = max(self._kept[key], passage)
            return
        heapq.heappush(self._heap, key)
        self._kept[key] = passage
        self._room -= len(passage.text)
        while self._room + len(self._kept[self._heap[0]].text) <= 0:
            self._room += len(self._kept.pop(heapq.heappop(self._heap)).text)

    def by_rank(self) -> dict[int, Passage]:
        return dict(sorted((self._sign * key, passage) for key, passage in self._kept.items()))


def take(source: Iterable[Passage], characters: float) -> list[Passage]:
    """The first passages that reach a number of characters together."""
    taken = []
    for passage in source:
        taken.append(passage)
        characters -= len(passage.text)
        if characters <= 0:
            break
    return taken
