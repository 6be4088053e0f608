"""The scheduler decides which link is requested next. A link that waits for its host holds no
connection, no task and no memory for a body, and its timeout does not run."""

import asyncio
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from yarl import URL

from raydata.core.errors import TRANSIENT, BadInput
from raydata.core.options import Download
from raydata.web import locations
from raydata.web.client import Body, Client, Throttled, socket_budget
from raydata.web.hosts import LONGEST_WAIT, Host

Result = Body | Exception  # a BadInput is the link's failure, and any other stops the run
_MOST_REDIRECTS = 10
_MOST_REFUSALS = 7  # of one link
_ADMITTED_AT_ONCE = 256  # then the event loop gets a turn


@dataclass(slots=True, eq=False)
class Link:
    text: str
    position: int
    deliver: Callable[[int, Result], None]
    url: URL = field(init=False)  # of the next request
    redirects: int = 0
    seconds: float = 0.0  # that this try has spent on its redirects
    retries: int = 0
    refusals: int = 0
    answers_when_refused: int = 0  # the host's count


@dataclass(eq=False)
class Batch:
    """A batch holds one consumer's links. Its thread raises the two bounds as it takes results."""

    most_results: float = math.inf  # counting those of running requests
    horizon: float = math.inf  # the first position that must not start yet
    held_back: bool = False  # by a bound, so the consumer must call `dispatch` when it moves
    results: int = 0
    new: deque[Link] = field(default_factory=deque)
    waiting: dict[Host, deque[Link]] = field(default_factory=dict)
    running: dict[Link, asyncio.Task[None]] = field(default_factory=dict)

    def has_room(self) -> bool:
        return self.results + len(self.running) < self.most_results

    def deliver(self, link: Link, result: Result) -> None:
        self.results += 1
        link.deliver(link.position, result)


class Scheduler:
    """A scheduler may be called only on its event loop."""

    def __init__(self, options: Download, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self._options, self._client, self._loop = options, client, loop
        self._batches: dict[Batch, None] = {}  # the oldest goes first
        self._hosts = weakref.WeakValueDictionary[tuple[str | None, int | None], Host]()
        self._refusals: dict[Host, BadInput] = {}  # the latest, of the only hosts worth remembering
        self._free = min(options.connections, socket_budget())
        self._dispatch_due = False
        self._alarm: asyncio.TimerHandle | None = None

    def add(self, batch: Batch, links: Iterable[Link]) -> None:
        self._batches[batch] = None
        batch.new.extend(links)
        self._dispatch_soon()

    def remove(self, batch: Batch) -> None:
        self._batches.pop(batch, None)
        for task in batch.running.values():
            self._loop.call_soon(task.cancel)  # once it has begun, so that it cleans up

    def dispatch(self) -> None:
        """Start all that may start."""
        self._dispatch_due, now = False, self._loop.time()
        for batch in self._batches:
            batch.held_back = True  # before the bounds are read, or their next move could be missed
            self._start_waiting(batch, now)
            self._admit(batch, now)
            if not batch.new and not batch.waiting:
                batch.held_back = False
        starts = [host.next_start for batch in self._batches for host in batch.waiting]
        soonest = min((start for start in starts if start > now), default=None)
        if soonest and not (self._alarm and now < self._alarm.when() <= soonest):
            self._alarm = self._loop.call_at(soonest, self._wake)

    def _wake(self) -> None:
        self._alarm = None
        self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            self._loop.call_soon(self.dispatch)

    def _start_waiting(self, batch: Batch, now: float) -> None:
        for host, links in list(batch.waiting.items()):
            while links and self._free and host.can_start(now) and batch.has_room():
                self._start(batch, links.popleft(), host, now)
            if not links:
                del batch.waiting[host]

    def _admit(self, batch: Batch, now: float) -> None:
        """Start or queue new links. Those of a slowed host push the horizon back, as they will
        come in order anyway."""
        if not batch.new:
            return
        slowed = sum(len(links) for host, links in batch.waiting.items() if host.slowed)
        for _ in range(_ADMITTED_AT_ONCE):
            near = batch.new and batch.new[0].position < batch.horizon + slowed
            if not (near and self._free and batch.has_room()):
                return
            link = batch.new.popleft()
            try:
                link.url = locations.parse(link.text)
            except BadInput as failure:
                batch.deliver(link, failure)
                continue
            host = self._host(link.url, now)
            if host.can_start(now) and host not in self._refusals and host not in batch.waiting:
                self._start(batch, link, host, now)
            else:
                self._queue(batch, link, host, now)
                slowed += host.slowed
                if host.can_start(now):
                    self._dispatch_soon()
        self._dispatch_soon()

    def _host(self, url: URL, now: float) -> Host:
        key = url.raw_host, url.port
        if (host := self._hosts.get(key)) is None:
            host = self._hosts[key] = Host(self._options.per_host, now)
        return host

    def _queue(self, batch: Batch, link: Link, host: Host, now: float, first: bool = False) -> None:
        if host.is_given_up(now, first_try=not link.refusals):
            reason, said = self._refusals[host].args
            batch.deliver(link, BadInput(reason, f"{said} to every request for its host"))
        elif first:
            batch.waiting.setdefault(host, deque()).appendleft(link)
        else:
            batch.waiting.setdefault(host, deque()).append(link)

    def _queue_again(self, batch: Batch, link: Link, first: bool = True) -> None:
        now = self._loop.time()
        self._queue(batch, link, self._host(link.url, now), now, first)
        self._dispatch_soon()

    def _start(self, batch: Batch, link: Link, host: Host, now: float) -> None:
        self._free -= 1
        host.start(now)
        batch.running[link] = self._loop.create_task(self._request(batch, link, host, host.pauses))

    async def _request(self, batch: Batch, link: Link, host: Host, pauses: int) -> None:
        start = self._loop.time()
        try:
            result = await self._client.get(link.url, self._options.timeout - link.seconds)
        except Throttled as refusal:
            self._refused(batch, link, host, pauses, refusal)
        except BadInput as failure:
            if failure.reason not in ("dns", "timeout", "connection"):
                host.answered()
            self._failed(batch, link, BadInput(*failure.args))  # its traceback would hold the body
        except Exception as error:
            batch.deliver(link, error)
        else:
            host.answered()
            if not isinstance(result, URL):
                batch.deliver(link, result)
            elif link.redirects == _MOST_REDIRECTS:
                batch.deliver(link, BadInput("redirects", f"more than {_MOST_REDIRECTS} redirects"))
            else:  # the target's host has limits of its own
                link.url, link.redirects = result, link.redirects + 1
                link.seconds += self._loop.time() - start
                self._queue_again(batch, link)
        finally:
            del batch.running[link]
            self._free += 1
            host.finish()
            self._dispatch_soon()

    def _failed(self, batch: Batch, link: Link, failure: BadInput) -> None:
        wait = 0.25 * 2**link.retries
        if failure.reason in TRANSIENT and link.retries < self._options.retries:
            link.url, link.redirects, link.seconds = locations.parse(link.text), 0, 0.0
            link.retries += 1
            self._loop.call_later(min(wait, LONGEST_WAIT), self._queue_again, batch, link)
        else:
            batch.deliver(link, failure)

    def _refused(
        self, batch: Batch, link: Link, host: Host, pauses: int, refusal: Throttled
    ) -> None:
        """Slow the host down, and use up no retry: the fault is our pace, and not the link's."""
        now, first_try = self._loop.time(), not link.refusals
        self._refusals[host] = failure = BadInput(*refusal.args)
        # A link that is refused again while others get through must not hold them up.
        if first_try or host.answers == link.answers_when_refused:
            host.refused(now, refusal.retry_after, pauses, first_try)
        link.refusals, link.answers_when_refused = link.refusals + 1, host.answers
        if host.is_given_up(now, first_try=False):
            for other in self._batches:
                for waiting in other.waiting.pop(host, ()):
                    self._queue(other, waiting, host, now)
            batch.deliver(link, failure)
        elif link.refusals >= _MOST_REFUSALS or refusal.retry_after > LONGEST_WAIT:
            batch.deliver(link, failure)
        else:  # behind the others, so that they show whether the host or the link is refused
            wait = max(refusal.retry_after, 2 ** (link.refusals - 2))
            self._loop.call_later(wait, self._queue_again, batch, link, False)
