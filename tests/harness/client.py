"""Clients that send exactly the bytes that they are given."""

import http.client
import json
import socket
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import h2.connection
import h2.events

TIMEOUT = 30


@dataclass
class Response:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]["message"]

    @property
    def text(self):
        return self.json["choices"][0]["message"]["content"]


def user(text):
    return {"role": "user", "content": text}


def chat(*messages, **fields):
    """A Chat Completions body. A string stands for a user's message."""
    return {"model": "asked", "messages": [user(m) if isinstance(m, str) else m for m in messages], **fields}


def encode(body):
    return json.dumps(body, ensure_ascii=False).encode() if isinstance(body, dict) else body


def request(url, body=None, headers=(), method=None):
    """One HTTP/1.1 request. A list as the body is sent in chunks, with pauses. Headers may be pairs, to repeat one."""
    target, body = urlsplit(url), encode(body)
    connection = http.client.HTTPConnection(target.netloc, timeout=TIMEOUT)
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    try:
        path = url.partition(target.netloc)[2] or "/"
        has_host = any(name.lower() == "host" for name, _ in pairs)
        connection.putrequest(method or ("GET" if body is None else "POST"), path, has_host, skip_accept_encoding=True)
        if body is not None:
            pairs.append(("transfer-encoding", "chunked") if isinstance(body, list) else ("content-length", len(body)))
            if not any(name.lower() == "content-type" for name, _ in pairs):
                pairs.append(("content-type", "application/json"))
        for name, value in pairs:
            connection.putheader(name, value)
        connection.endheaders()
        try:
            for part in [*body, b""] if isinstance(body, list) else []:
                time.sleep(0.03)
                connection.send(b"%x\r\n%s\r\n" % (len(part), part))
            if isinstance(body, bytes):
                connection.send(body)
        except (BrokenPipeError, ConnectionResetError):
            pass  # An early refusal can still be read.
        reply = connection.getresponse()
        return Response(reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read())
    finally:
        connection.close()


def h2_request(url, body, headers=None, trailers=None):
    """One HTTP/2 POST. The stream is ended by the trailers, or else by an empty frame."""
    target, body = urlsplit(url), encode(body)
    parts = body if isinstance(body, list) else [body]
    connection = h2.connection.H2Connection()
    connection.initiate_connection()
    pseudo = {":method": "POST", ":scheme": "http", ":authority": target.netloc, ":path": target.path}
    usual = {"content-type": "application/json", "content-length": str(sum(map(len, parts)))}
    connection.send_headers(1, list({**pseudo, **usual, **(headers or {})}.items()))
    response = Response(0, {}, b"")
    with socket.create_connection((target.hostname, target.port), TIMEOUT) as wire:

        def receive():
            """Reads once, and says whether the response has ended."""
            wire.sendall(connection.data_to_send())
            data = wire.recv(1 << 16)
            assert data, "the connection closed before the response ended"
            events = connection.receive_data(data)
            for event in events:
                if isinstance(event, h2.events.ResponseReceived):
                    response.headers = {name.decode(): value.decode() for name, value in event.headers}
                    response.status = int(response.headers[":status"])
                elif isinstance(event, h2.events.DataReceived):
                    response.body += event.data
                    connection.acknowledge_received_data(event.flow_controlled_length, 1)
            return any(isinstance(event, h2.events.StreamEnded | h2.events.StreamReset) for event in events)

        for part in map(memoryview, parts):
            while part:
                size = min(connection.local_flow_control_window(1), connection.max_outbound_frame_size)
                if size:
                    connection.send_data(1, bytes(part[:size]))
                    part = part[size:]
                elif receive():
                    return response
            wire.sendall(connection.data_to_send())
            time.sleep(0.03)
        if trailers:
            connection.send_headers(1, list(trailers.items()), end_stream=True)
        else:
            connection.end_stream(1)
        while not receive():
            pass
    return response
