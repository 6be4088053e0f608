"""A TCP relay on loopback that holds every request back: `delay.py PORT TARGET_PORT SECONDS`."""

import asyncio
import contextlib
import sys

port, target, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])


async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, wait: float) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 20):
            if data.startswith((b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")):
                await asyncio.sleep(wait)
            writer.write(data)
            await writer.drain()


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
    await asyncio.gather(pipe(reader, far_writer, seconds), pipe(far_reader, writer, 0))


async def serve() -> None:
    await (await asyncio.start_server(relay, "127.0.0.1", port, backlog=1024)).serve_forever()


asyncio.run(serve())
