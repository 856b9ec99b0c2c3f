"""A scripted server that records what it is sent."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def messages(self):
        return self.json["messages"]


class Handler(BaseHTTPRequestHandler):
    """What a script is given: `received`, and ways to answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.start(status, {"content-type": "application/json", "content-length": len(body), **(headers or {})})
        self.wfile.write(body)

    def stream(self, chunks, headers=None):
        """Sends each chunk as soon as `chunks` yields it."""
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **(headers or {})})
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def read_body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def handle_any(self):
        try:
            self.received = Received(self.command, self.path, self.headers, self.read_body())
        except ValueError:  # Envoy gave up on the request before its end.
            self.close_connection = True
            return
        self.server.requests.append(self.received)
        try:
            (self.server.script or answer)(self)
        except (BrokenPipeError, ConnectionResetError):
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass


def event(data):
    kind = f"event: {data['type']}\n" if "type" in data else ""
    return f"{kind}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(text):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": None}
    return event({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]})


def answer(call):
    """Says the server's name, in the shape of the API that was called."""
    name, path = call.server.name, call.received.path.partition("?")[0]
    streams = b'"stream":true' in call.received.body.replace(b" ", b"")
    usage = {"input_tokens": 11, "output_tokens": 7}
    if path.endswith("/messages"):
        message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": usage}
        whole = {**message, "content": [{"type": "text", "text": name}], "stop_reason": "end_turn"}
        events = [
            {"type": "message_start", "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": name}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}},
            {"type": "message_stop"},
        ]
        chunks = map(event, events)
    elif path.endswith("/responses"):
        item = {"id": "m", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": name}]}
        whole = {"id": "r", "object": "response", "status": "completed", "output": [item], "usage": usage}
        chunks = map(
            event,
            [{"type": "response.output_text.delta", "delta": name}, {"type": "response.completed", "response": whole}],
        )
    else:
        choice = {"index": 0, "message": {"role": "assistant", "content": name}, "finish_reason": "stop"}
        whole = {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
            "usage": USAGE,
        }
        chunks = [delta(name), event({"choices": [], "usage": USAGE}), b"data: [DONE]\n\n"]
    return call.stream(chunks) if streams else call.reply(whole)


class Upstream(ThreadingHTTPServer):
    """Set `script` to a function of a `Handler` to replace the usual answer."""

    request_queue_size = 256

    def __init__(self, name="upstream", tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.name, self.requests, self.script = name, [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def last(self):
        return self.requests[-1]

    def reset(self):
        self.requests, self.script = [], None

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
