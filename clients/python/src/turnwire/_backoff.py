import random
import time

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 2.0


class Backoff:
    """The pauses between the tries of one call or stream."""

    def __init__(self, retry_for: float) -> None:
        self._retry_for = retry_for
        self._pause = FIRST_PAUSE
        self._deadline: float | None = None

    def next_pause(self, error: Exception) -> float:
        """Seconds until the next try. Raises `error` if failures lasted too long."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._retry_for
        if time.monotonic() >= self._deadline:
            raise error
        pause, self._pause = self._pause, min(self._pause * 2, LONGEST_PAUSE)
        # The jitter spreads out the callers that one restart has cut off.
        return pause * random.uniform(0.5, 1)

    def heard_from_server(self, made_progress: bool) -> None:
        self._deadline = None
        # Otherwise a stream that keeps ending at once would be hammered.
        if made_progress:
            self._pause = FIRST_PAUSE
