"""Teach three students at once through the async client: python python_async.py [GATEWAY_URL]"""

import asyncio
import os
import sys

from tutorloop.client import AsyncClient, AsyncStudent


async def teach(student: AsyncStudent) -> None:
    decision = await student.decide(["WE", "PS"], problem="p1")
    print("p1", decision.action)
    decision.shown()
    if decision.action == "PS":
        student.attempt(correct=True)


async def main() -> None:
    async with AsyncClient(*sys.argv[1:], study="trial", token=os.environ.get("TUTORLOOP_TOKEN")) as client:
        await asyncio.gather(*(teach(client.student(f"async-{number}")) for number in (1, 2, 3)))


asyncio.run(main())
