"""An MCP server built on the official SDK. It serves HTTP on the port given, and else standard streams."""

import os
import sys

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="ERROR")
READS = ToolAnnotations(read_only_hint=True)
basket = []


@server.tool(annotations=READS)
def price(sku: str, count: int = 1) -> dict[str, float]:
    """Quote a price."""
    if sku != "tea":
        raise ToolError(f"no such product: {sku}")
    return {"total": 2.5 * count}


@server.tool()
async def add(sku: str) -> dict[str, list[str]]:
    """Put a product in the basket."""
    if sku == "crash":
        os._exit(1)
    if sku == "hang":
        await anyio.sleep(600)
    basket.append(sku)
    return {"basket": basket}


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
