"""An agent of your own. Try it: SUPERVISOR_AGENT='python examples/agent.py' supervisor serve"""

import asyncio

from mcp.server.mcpserver import MCPServer

agent = MCPServer("shouter")
interactions: list[asyncio.Task[str]] = []


async def work(text: str) -> str:
    return text.upper()  # your agent goes here


@agent.tool()
async def interaction_start(input: str) -> dict[str, str]:
    interactions.append(asyncio.create_task(work(input)))
    return {"interactionId": str(len(interactions) - 1)}


@agent.tool()
async def interaction_await(interactionId: str) -> dict[str, str]:
    # Shielded, so that the work goes on if the caller stops waiting.
    return {"value": await asyncio.shield(interactions[int(interactionId)])}


agent.run()
