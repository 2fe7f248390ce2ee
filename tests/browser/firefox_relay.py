"""Start a stock Firefox for Playwright, and pass on their WebDriver BiDi messages.

    python firefox_relay.py FIREFOX ARGUMENTS...

Playwright sets the colour scheme of each new context with a command that Firefox ESR lacks, and gives up on
the error. The relay answers that one command itself.
"""

import asyncio
import json
import sys
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

LISTENING = "WebDriver BiDi listening on "
LACKING = "emulation.setMediaFeaturesOverride"


async def main():
    firefox = await asyncio.create_subprocess_exec(*sys.argv[1:], stderr=asyncio.subprocess.PIPE)
    while LISTENING not in (line := (await firefox.stderr.readline()).decode()):
        assert line, "Firefox ended before it listened."

    async def relay(playwright):
        async with connect(
            f"{line.split()[-1]}/session", max_size=None, ping_interval=None, proxy=None
        ) as bidi:

            async def answers():
                async for message in bidi:
                    await playwright.send(message)
                await playwright.close()

            async def commands():
                async for message in playwright:
                    if (command := json.loads(message))["method"] == LACKING:
                        await playwright.send(
                            json.dumps({"type": "success", "id": command["id"], "result": {}})
                        )
                    else:
                        await bidi.send(message)

            with suppress(ConnectionClosed):
                await asyncio.gather(answers(), commands())

    async with serve(relay, "127.0.0.1", 0, max_size=None, ping_interval=None, compression=None) as server:
        print(f"{LISTENING}ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
        await firefox.communicate()


asyncio.run(main())
