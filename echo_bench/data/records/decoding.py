"""Turns records into examples, and deals with those that are unreadable."""

import logging
from collections.abc import Iterable
from typing import Any, Protocol

from echo_bench.data.batch import Batch
from echo_bench.data.records.file import Record
from echo_bench.errors import InputError

_log = logging.getLogger(__name__)


class Decoder(Protocol):
    """It is sent to other processes, so it must pickle."""

    def one(self, record: Record, name: str) -> Any:
        """Raises InputError if the record is unreadable."""

    def join(self, decoded: list[Any]) -> Batch:
        """The examples of some records, which may be any number."""


class Parsable(Protocol):
    @property
    def name(self) -> str: ...

    def parse(self) -> Record: ...


class Skipping:
    """Names each unreadable record once, or refuses the first."""

    def __init__(self, allowed: bool) -> None:
        self._allowed, self._seen = allowed, set[str]()

    def add(self, problems: Iterable[str]) -> None:
        for problem in (x for x in problems if x not in self._seen):
            if not self._allowed:
                remedy = "To leave such records out, add --set skip_unreadable=true."
                raise InputError(f"{problem} {remedy}")
            self._seen.add(problem)
            _log.warning("Skipped unreadable records: %d. %s", len(self._seen), problem)


def decode_all(decoder: Decoder, records: Iterable[Parsable]) -> tuple[Batch, list[str]]:
    """The examples, which without any are an empty dict, and what is wrong with other records."""
    decoded, problems = [], []
    for record in records:
        try:
            decoded.append(decoder.one(record.parse(), record.name))
        except InputError as error:
            problems.append(str(error))
    return decoder.join(decoded) if decoded else {}, problems
