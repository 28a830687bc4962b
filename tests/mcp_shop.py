"""A shop on the official MCP SDK. Each flag on its command line turns on one quirk."""

import os
import signal
import sys
import time
from pathlib import Path

FLAGS = set(sys.argv[1:])


def record(name, value):
    with Path(name).open("a") as file:
        print(value, file=file)


def build(flags=frozenset()):
    import anyio
    from mcp import MCPError, types
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    class Shop(MCPServer):
        async def _handle_list_tools(self, ctx, params):
            if "--stall-listing" in flags:
                record("stalled", os.getpid())
                await anyio.sleep_forever()
            tools = await self.list_tools() + (catalogue() if "--catalogue" in flags else [])
            start = int(params.cursor) if params and params.cursor else 0
            cursor = str(start + 300) if start + 300 < len(tools) else None
            return types.ListToolsResult(tools=tools[start : start + 300], next_cursor=cursor)

    def catalogue():
        def tool(name, argument):
            schema = {"type": "object", "properties": {"a": argument}}
            return types.Tool(name=name, input_schema=schema)

        return [
            *(tool(f"aisle/{number}", {"type": "string"}) for number in range(1000)),
            tool("dangling", {"$ref": "#/$defs/Missing"}),
            tool("letters", {"type": "string", "pattern": r"^\p{L}+$"}),
        ]

    shop = Shop("shop", log_level="CRITICAL")
    reads = shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))

    @reads
    def get_order(number: int) -> dict[str, int | str]:
        """Look an order up."""
        if number == 404:
            raise ToolError("No such order.")
        if number < 0:
            raise MCPError(code=types.INVALID_PARAMS, message="Numbers are positive.")
        return {"number": number, "state": "shipped"}

    @reads
    def get_setting(name: str) -> str:
        return f"{os.environ.get(name)} in {Path.cwd().name}"

    @reads
    def get_header(name: str, ctx: Context) -> str:
        return f"got {ctx.request_context.request.headers.get(name)}"

    @reads
    def get_brochure() -> types.CallToolResult:
        return types.CallToolResult(
            content=[
                types.TextContent(text="One brochure."),
                types.ImageContent(data="AAAA", mime_type="image/svg+xml"),
                types.AudioContent(data="AAAA", mime_type="audio/wav"),
                types.ResourceLink(name="prices", uri="shop://prices"),
            ],
            structured_content={"pages": 12},
        )

    @reads
    async def stall() -> str:
        record("stalled", os.getpid())
        await anyio.sleep_forever()

    @shop.tool()
    def refund(number: int) -> str:
        record("refunds", number)
        if number == 13:
            os._exit(3)
        return "Refunded."

    return shop


if __name__ == "__main__":
    record("pids", os.getpid())
    print("Welcome to the shop", flush=True)
    if "--stubborn" in FLAGS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "--crash" in FLAGS:
        sys.exit(f"Error: refused {os.environ.get('SHOP_TOKEN')} {sys.argv[2:]}")
    if "--never-start" not in FLAGS:
        build(FLAGS).run()
    if FLAGS & {"--stubborn", "--never-start"}:
        if "--never-start" in FLAGS:
            record("stalled", os.getpid())
        time.sleep(120)
