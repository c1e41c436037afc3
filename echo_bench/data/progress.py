"""Says when a long pass over data should log how far it has come."""

import time

SECONDS_BETWEEN_LOGS = 10


class Progress:
    """Counts what is done, such as images or bytes."""

    def __init__(self, done: int = 0) -> None:
        self.done, self._logged = done, time.monotonic()

    def add(self, amount: int) -> bool:
        """Counts `amount` more, and says whether it is time for a log line."""
        self.done += amount
        if due := time.monotonic() > self._logged + SECONDS_BETWEEN_LOGS:
            self._logged = time.monotonic()
        return due
