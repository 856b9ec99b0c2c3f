"""A model that follows a script in any of the three APIs, and one way to talk to it through the official clients."""

import json
import threading
from dataclasses import dataclass, field

import anthropic
import openai
from harness import Upstream
from harness.upstream import event

APIS = ["chat", "responses", "messages"]
READ, WRITTEN = 11, 7


@dataclass
class Says:
    """One reply. A call is a name and its arguments, which may be broken JSON. `|` splits the text into events."""

    text: str = ""
    calls: list = field(default_factory=list)
    # A stream stops after its first piece of text until this is set.
    gate: threading.Event | None = None

    def pieces(self):
        for position, piece in enumerate(filter(None, self.text.split("|"))):
            if position == 1 and self.gate:
                assert self.gate.wait(20)
            yield piece

    @property
    def whole(self):
        return self.text.replace("|", "")

    def numbered(self):
        """Like llama.cpp's, its ids repeat from turn to turn."""
        for n, (name, arguments) in enumerate(self.calls):
            yield f"call_{n}", name, arguments if isinstance(arguments, str) else json.dumps(arguments)


def calls(*wanted, text=""):
    return Says(text, list(wanted))


def chat_reply(says, number):
    head = {"id": f"c{number}", "created": 1, "model": "m"}
    made = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in says.numbered()]
    finish, usage = "tool_calls" if made else "stop", {"prompt_tokens": READ, "completion_tokens": WRITTEN}
    usage["total_tokens"] = READ + WRITTEN

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    def events():
        yield chunk({"role": "assistant", "content": ""})
        yield from (chunk({"content": piece}) for piece in says.pieces())
        for index, call in enumerate(made):
            name, arguments = call["function"].values()
            yield chunk({"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]})
            for half in [arguments[:5], arguments[5:]]:
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
        yield chunk({}, finish)
        yield {**chunk({}), "choices": [], "usage": usage}

    message = {"role": "assistant", "content": says.whole or None, **({"tool_calls": made} if made else {})}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events()


def responses_reply(says, number):
    part = {"type": "output_text", "text": says.whole, "annotations": []}
    output = [{"type": "message", "id": f"m{number}", "role": "assistant", "status": "completed", "content": [part]}]
    output = output if says.text else []
    output += [{"type": "function_call", "id": f"fc_{i}", "call_id": i, "name": n, "arguments": a} for i, n, a in says.numbered()]  # fmt: skip
    usage = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    whole = {
        "id": f"r{number}",
        "object": "response",
        "model": "m",
        "status": "completed",
        "output": output,
        "usage": usage,
    }

    def events():
        yield {"type": "response.created", "response": {**whole, "status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(output):
            place = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "message":
                yield {"type": "response.output_item.added", "output_index": index, "item": {**item, "content": []}}
                place["content_index"] = 0
                yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
                yield from ({"type": "response.output_text.delta", **place, "delta": p, "logprobs": []} for p in says.pieces())  # fmt: skip
            else:
                yield {"type": "response.output_item.added", "output_index": index, "item": {**item, "arguments": ""}}
                yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": "response.completed", "response": whole}

    return whole, events()


def messages_reply(says, number):
    usage, stop = {"input_tokens": READ, "output_tokens": WRITTEN}, "tool_use" if says.calls else "end_turn"
    head = {"id": f"m{number}", "type": "message", "role": "assistant", "model": "m"}
    blocks = [({"type": "text", "text": ""}, None)] if says.text else []
    blocks += [({"type": "tool_use", "id": i, "name": n, "input": {}}, a) for i, n, a in says.numbered()]

    def events():
        yield {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}}
        for index, (block, arguments) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            deltas = ({"type": "text_delta", "text": piece} for piece in says.pieces())
            if arguments:
                deltas = ({"type": "input_json_delta", "partial_json": half} for half in [arguments[:5], arguments[5:]])
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": WRITTEN}}
        yield {"type": "message_stop"}

    def filled(block, arguments):
        if arguments is None:
            return {**block, "text": says.whole}
        return {**block, "input": json.loads(arguments) if arguments.endswith("}") else {}}

    return {**head, "content": [filled(*block) for block in blocks], "stop_reason": stop, "usage": usage}, events()


def results(body):
    """The tool results in a request. As providers do, it insists that each call has exactly one, right after it."""
    waiting, found = [], []
    for item in body.get("messages") or body["input"]:
        blocks = item["content"] if isinstance(item.get("content"), list) else []
        for part in [item, *item.get("tool_calls", []), *blocks]:
            if part.get("type") in ["function", "function_call", "tool_use"]:
                waiting.append(part.get("call_id") or part["id"])
            elif answered := part.get("tool_call_id") or part.get("tool_use_id") or part.get("call_id"):
                waiting.remove(answered)
                found.append(part.get("output") or part["content"])
        assert not waiting or item.get("role") != "user", f"{waiting} have no result"
    assert not waiting, f"{waiting} have no result"
    return found


class Model(Upstream):
    def plays(self, *replies):
        """Each reply is a `Says`, a text or an HTTP status. The last one repeats."""
        self.reset()

        def script(call):
            reply = replies[min(len(self.requests), len(replies)) - 1]
            if isinstance(reply, int):
                return call.reply({"error": {"message": f"scripted {reply}"}}, reply, {"retry-after-ms": "1"})
            if "previous_response_id" not in call.received.json:
                results(call.received.json)
            shapes = {"completions": chat_reply, "responses": responses_reply, "messages": messages_reply}
            says = Says(reply) if isinstance(reply, str) else reply
            whole, events = shapes[call.received.path.split("/")[-1]](says, len(self.requests))
            return call.stream(map(event, events)) if call.received.json.get("stream") else call.reply(whole)

        self.script = script

    @property
    def results(self):
        return [json.loads(result) for result in results(self.last.json)]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.last.json.get("tools", [])]


@dataclass
class Heard:
    text: str
    # Each is an id, a name and the arguments.
    calls: list
    tokens: tuple


class Talk:
    """A conversation through an API's official client. A stream is put together by the client's own helper."""

    def __init__(self, url, api, stream, headers=None, tools=(), retries=0):
        options = {"api_key": "key", "default_headers": headers, "max_retries": retries, "timeout": 30}
        self.client = anthropic.Anthropic(base_url=url, **options) if api == "messages" else openai.OpenAI(base_url=url + "/v1", **options)  # fmt: skip
        self.api, self.stream, self.tools, self.history = api, stream, tools, []
        self.on_text = lambda piece: None

    def say(self, text, **fields):
        self.history.append({"role": "user", "content": text})
        return getattr(self, self.api)(**fields)

    def answer(self, *pairs):
        """Sends the result for each call id."""
        pairs = [(call, json.dumps(result)) for call, result in pairs]
        self.history += {
            "chat": [{"role": "tool", "tool_call_id": call, "content": result} for call, result in pairs],
            "responses": [{"type": "function_call_output", "call_id": call, "output": result} for call, result in pairs],
            "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": result} for call, result in pairs]}],
        }[self.api]  # fmt: skip
        return getattr(self, self.api)()

    def send(self, endpoint, definition, final, text_event, **fields):
        if self.tools:
            fields["tools"] = [definition(name, {"type": "object", "properties": {}}) for name in self.tools]
        if not self.stream:
            return endpoint.create(model="asked", **fields)
        kind, attribute = text_event
        with endpoint.stream(model="asked", **fields) as events:
            for piece in events:
                if piece.type == kind:
                    self.on_text(getattr(piece, attribute))
            return getattr(events, final)()

    def chat(self, **fields):
        def definition(name, schema):
            return {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}

        reply = self.send(self.client.chat.completions, definition, "get_final_completion", ("content.delta", "delta"), messages=self.history, **fields)  # fmt: skip
        message = reply.choices[0].message
        made = [(call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
        assert (message.role, reply.choices[0].finish_reason) == ("assistant", "tool_calls" if made else "stop")
        self.history.append(message.model_dump(exclude_none=True))
        return Heard(message.content or "", made, (reply.usage.prompt_tokens, reply.usage.completion_tokens))

    def responses(self, **fields):
        def definition(name, schema):
            return {"type": "function", "name": name, "parameters": schema}

        reply = self.send(self.client.responses, definition, "get_final_response", ("response.output_text.delta", "delta"), input=self.history, **fields)  # fmt: skip
        made = [(it.call_id, it.name, json.loads(it.arguments)) for it in reply.output if it.type == "function_call"]
        self.history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        return Heard(reply.output_text, made, (reply.usage.input_tokens, reply.usage.output_tokens))

    def messages(self, **fields):
        def definition(name, schema):
            return {"name": name, "input_schema": schema}

        reply = self.send(self.client.messages, definition, "get_final_message", ("text", "text"), messages=self.history, max_tokens=50, **fields)  # fmt: skip
        made = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if made else "end_turn")
        blocks = [block.model_dump(exclude_none=True, warnings=False) for block in reply.content]
        self.history.append({"role": "assistant", "content": blocks})
        text = "".join(block.text for block in reply.content if block.type == "text")
        return Heard(text, made, (reply.usage.input_tokens, reply.usage.output_tokens))
