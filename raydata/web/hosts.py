"""A `Host` learns from a server's 429s how fast it may be asked.

Actors share nothing. Each one pauses when it is refused, goes on at the rate that it really
got, and then tries a little more, so together they settle near the host's limit.
"""

import math
import random

LONGEST_WAIT = 60.0  # seconds; a longer Retry-After is left to --retry-failed
_PATIENCE = 75.0  # seconds of nothing but refusals; it outlasts a quota for each minute
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_SLOWEST, _UNLIMITED = 1.0, 2000.0  # requests a second
_LEAST_FIRST_RATE = 12.0  # other actors may have used up the host's whole first allowance
_DOUBLING_SECONDS = 20.0
_GAIN = 0.3  # requests a second, each second; it evens out the actors' shares
_CATCH_UP_SECONDS = 0.05  # for an event loop that wakes late
_jitter = random.SystemRandom()


class Host:
    """This is one host's rate and pauses. Times are those of the event loop's clock."""

    def __init__(self, most_requests: int, now: float) -> None:
        self._free = most_requests
        self.rate = math.inf
        self.next_start = 0.0
        self.pauses = 0  # a request that began before the latest pause tells nothing new
        self.answers = 0  # other than refusals
        self._round_start, self._round_answers = now, 0  # a round ends with a pause
        self._paused = False
        self._base_rate = self._calm_seconds = 0.0
        self._refused_rounds, self._refused_since = 0, 0.0
        self._given_up_until, self._given_up_on_all = 0.0, False

    @property
    def slowed(self) -> bool:
        return self._paused or self.rate < math.inf

    def can_start(self, now: float) -> bool:
        return self._free > 0 and now >= self.next_start

    def start(self, now: float) -> None:
        if self._paused:
            self._resume(now)
        self._free -= 1
        if self.rate < math.inf:
            self.next_start = max(self.next_start, now - _CATCH_UP_SECONDS) + 1 / self.rate

    def finish(self) -> None:
        self._free += 1

    def answered(self) -> None:
        """The rate stays near the last safe one for some seconds, then grows ever faster, in case
        other actors have finished or the limit has gone."""
        self.answers += 1
        self._refused_rounds = 0
        if self.rate < math.inf and not self._paused:
            self._calm_seconds += 1 / self.rate
            growth = 2 ** ((self._calm_seconds / _DOUBLING_SECONDS) ** 3)
            self.rate = (self._base_rate + _GAIN * self._calm_seconds) * growth
            if self.rate > _UNLIMITED:
                self.rate = math.inf

    def refused(self, now: float, retry_after: float, pauses: int, first_try: bool) -> None:
        """Pause after a refusal. `pauses` is as it was when the request began."""
        pause = retry_after if retry_after <= LONGEST_WAIT else 0
        if pauses == self.pauses:
            if not self._refused_rounds:
                self._refused_since = now
            back_off = min(_FIRST_PAUSE * 2 ** min(self._refused_rounds, 10), _LONGEST_PAUSE)
            pause = max(pause, back_off * _jitter.uniform(1, 1.1))
            self.pauses, self._paused = self.pauses + 1, True
            self._refused_rounds += 1
            end = now + max(pause, retry_after)
            if self._refused_rounds >= 3 and end - self._refused_since > _PATIENCE:
                # If only links that were refused before are refused, the fault may be theirs.
                self._given_up_until, self._given_up_on_all = end, first_try
        self.next_start = max(self.next_start, now + pause)

    def is_given_up(self, now: float, first_try: bool) -> bool:
        """Tell whether a link should fail without a request."""
        return now < self._given_up_until and (self._given_up_on_all or not first_try)

    def _resume(self, now: float) -> None:
        """The rate of the last round, with its pause counted in, is one that the host allows.
        A short round says little, so it lowers a known rate by no more than a quarter."""
        achieved = (self.answers - self._round_answers) / (self.next_start - self._round_start)
        least = _LEAST_FIRST_RATE if self.rate == math.inf else max(_SLOWEST, 0.75 * self.rate)
        self.rate = self._base_rate = max(achieved, least)
        self._round_start, self._round_answers = now, self.answers
        self._paused, self._calm_seconds = False, 0.0
