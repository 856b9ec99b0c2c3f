"""A model server, an agent and a tool in one, for the benchmarks. The path says how it behaves."""

import asyncio
import json
import re
import sys

SERVICE_SECONDS = 0.5
CALL = {"id": "call_1", "type": "function", "function": {"name": "get_order", "arguments": '{"order_id": "1"}'}}
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\n%s\r\n\r\n"


def whole(body: object) -> bytes:
    text = json.dumps(body).encode()
    return HEAD % (b"application/json", b"content-length: %d" % len(text)) + text


def completion(message: dict[str, object], reason: str) -> bytes:
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return whole({"id": "c", "choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 9}})


ANSWER, TOOL_CALL = completion({"content": "Done."}, "stop"), completion({"tool_calls": [CALL]}, "tool_calls")
TOKEN = b'data: {"id": "c", "choices": [{"index": 0, "delta": {"content": "word "}}]}\n\n'


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            await reader.readexactly(int(length[1]) if length else 0)
            match head.split(b"/", 2)[1]:
                case b"calls":
                    writer.write(TOOL_CALL)
                case b"tool":
                    writer.write(whole({"status": "shipped"}))
                case b"agent":
                    await asyncio.sleep(SERVICE_SECONDS)
                    writer.write(ANSWER)
                case b"streams":
                    writer.write(HEAD % (b"text/event-stream", b"transfer-encoding: chunked"))
                    while True:
                        writer.write(b"%x\r\n%s\r\n" % (len(TOKEN), TOKEN))
                        await writer.drain()
                        await asyncio.sleep(1)
                case _:
                    writer.write(ANSWER)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]), backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
