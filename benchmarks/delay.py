"""A TCP relay on loopback that holds requests back: `delay.py PORT TARGET_PORT SECONDS [RATE]`.

All its answers together pass at `RATE` bytes a second. A connection that sends `COUNTS` is told the
requests and the answers' bytes so far, as JSON.
"""

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Awaitable, Callable

port, target, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
rate = float(sys.argv[4]) if sys.argv[4:] else None
CHUNK = 1 << 16 if rate else 1 << 20
BURST = 0.05  # seconds of the link that a late wake-up may make good
counts = {"requests": 0, "bytes": 0}
free_at = 0.0


async def hold_request(data: bytes) -> None:
    if data.startswith((b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")):
        counts["requests"] += 1
        await asyncio.sleep(seconds)


async def hold_answer(data: bytes) -> None:
    global free_at
    if rate:
        free_at = max(free_at, time.monotonic() - BURST) + len(data) / rate
        await asyncio.sleep(free_at - time.monotonic())
    counts["bytes"] += len(data)


async def pipe(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    hold: Callable[[bytes], Awaitable[None]],
    first: bytes = b"",
) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := first or await reader.read(CHUNK):
            await hold(data)
            writer.write(data)
            await writer.drain()
            first = b""


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if (first := await reader.read(CHUNK)) == b"COUNTS":
        writer.write(json.dumps(counts).encode())
        writer.close()
        return
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
    await asyncio.gather(
        pipe(reader, far_writer, hold_request, first), pipe(far_reader, writer, hold_answer)
    )


async def serve() -> None:
    await (await asyncio.start_server(relay, "127.0.0.1", port, backlog=1024)).serve_forever()


asyncio.run(serve())
