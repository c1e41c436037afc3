"""Named random streams."""

import hashlib


def derive(seed: int, *names: str | int) -> int:
    """A 32-bit seed for one purpose, unrelated to the seeds for all others."""
    return int.from_bytes(hashlib.sha256(repr((seed, *names)).encode()).digest()[:4])
