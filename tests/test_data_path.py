"""A chat through real Envoy, in both modes: routed, grounded, trimmed and otherwise untouched."""

import base64
import gzip
import http.client
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
import zstandard
from harness import Up, chat, h2_request, request, user, wait_for
from harness.upstream import delta, event
from shop import REFUND_PASSAGE, REFUND_QUESTION, WEATHER_QUESTION, WINDOW, long_chat, smol_tokens

PATH = "/v1/chat/completions"
LIMIT = 16 << 20


@pytest.fixture(scope="module")
def stack(tmp_path_factory, servers, mode):
    with Up(tmp_path_factory.mktemp("shop"), servers.config(), servers.files(), mode=mode, workers=2) as stack:
        yield stack


@pytest.fixture(params=["http1", "http2"])
def send(request, stack):
    if request.param == "http1":
        return stack.post
    return lambda body, headers=None: h2_request(stack.url + PATH, body, headers)


class TestMainJob:
    def test_the_intent_selects_the_upstream(self, stack, shop):
        weather, code = stack.post(chat(WEATHER_QUESTION)), stack.post(chat("Write a Python function that sorts"))
        assert (weather.text, code.text) == ("small", "large")
        assert (code.headers["x-signalbox-intent"], code.headers["x-signalbox-tier"]) == ("code", "filter")
        told = {
            name: shop.large.last.headers[f"x-signalbox-{name}"] for name in ["intent", "route", "upstream", "priority"]
        }
        assert told == {"intent": "code", "route": "code", "upstream": "large", "priority": "normal"}
        assert (shop.small.last.json["model"], shop.large.last.json["model"]) == ("asked", "large-1")

    @pytest.mark.parametrize(
        ("question", "passage"),
        [
            (REFUND_QUESTION, REFUND_PASSAGE),
            ("退款多久能到账？", "个工作日内到账"),
            ("How long does a chargeback take?", REFUND_PASSAGE),
        ],
    )
    def test_passages_go_before_the_users_own_words(self, stack, shop, question, passage):
        reply = stack.post(chat(question))
        system, asked = shop.large.last.messages
        assert system == {"role": "system", "content": "Cite the passages."}
        assert passage in asked["content"] and asked["content"].endswith("</passages>\n\n" + question)
        assert reply.headers["x-signalbox-kb-version"] == shop.large.last.headers["x-signalbox-kb-version"]
        assert len(reply.headers["x-signalbox-sources"].split(",")) == asked["content"].count("<passage ")

    def test_a_request_that_fits_is_not_touched(self, send, shop):
        body = b'{ "messages":[ {"content":"Will it \\u0072ain?" ,"role":"user"}],\n"model":"m"}\n'
        assert "x-signalbox-trimmed" not in send(body).headers
        assert shop.small.last.body == body

    def test_a_long_chat_is_fitted_to_the_window(self, send, shop):
        """Peer fault 3: the declared length is that of the shrunken body."""
        messages = long_chat(60)
        reply = send(chat(*messages, max_tokens=100))
        system, notice, *kept = shop.small.last.messages
        assert WINDOW * 0.45 < smol_tokens(shop.small.last.messages) <= WINDOW - 100
        assert system == messages[0] and "were cut" in notice["content"]
        assert kept == messages[-len(kept) :] and kept[0]["role"] == "user"
        assert int(reply.headers["x-signalbox-trimmed"]) == len(messages) - 1 - len(kept)
        assert int(shop.small.last.headers["content-length"]) == len(shop.small.last.body)

    def test_a_grown_body_has_its_own_length(self, send, shop):
        """Peer fault 3."""
        assert send(chat(REFUND_QUESTION)).text == "large"
        assert int(shop.large.last.headers["content-length"]) == len(shop.large.last.body)
        assert REFUND_PASSAGE in shop.large.last.messages[-1]["content"]

    def test_the_best_passage_outlasts_old_turns(self, stack, shop):
        stack.post(chat(*long_chat(60, REFUND_QUESTION), max_tokens=50), {"x-case": "tight"})
        assert REFUND_PASSAGE in shop.small.last.messages[-1]["content"]
        assert smol_tokens(shop.small.last.messages) <= WINDOW - 50

    def test_a_stream_arrives_event_by_event(self, stack, shop):
        arrived = threading.Semaphore(0)

        def words():
            for word in ["one", "two", "three"]:
                yield delta(word)
                assert arrived.acquire(timeout=10), "the client did not get the event before the next"
            yield b"data: [DONE]\n\n"

        shop.small.script = lambda call: call.stream(words())
        client, heard = openai.OpenAI(base_url=stack.url + "/v1", api_key="k", max_retries=0), []
        for chunk in client.chat.completions.create(**chat(WEATHER_QUESTION), stream=True):
            heard.append(chunk.choices[0].delta.content)
            arrived.release()
        assert heard == ["one", "two", "three"]

    def test_concurrent_requests_keep_their_own_routes_and_bodies(self, stack, shop):
        questions = [(WEATHER_QUESTION, "small"), (REFUND_QUESTION, "large"), ("Fix this Rust code", "large")] * 60
        with ThreadPoolExecutor(16) as pool:
            replies = list(pool.map(lambda n: stack.post(chat(questions[n][0], n=n)), range(len(questions))))
        assert [reply.text for reply in replies] == [upstream for _, upstream in questions]
        for received in shop.small.requests + shop.large.requests:
            assert received.messages[-1]["content"].endswith(questions[received.json["n"]][0])


class TestRules:
    @pytest.mark.parametrize("question", ["Where is my order 20270001?", "订单20270001到哪了"])
    def test_a_tool_answers_and_no_model_is_called(self, stack, shop, question):
        reply = stack.post(chat(question))
        assert (reply.text, reply.headers["x-signalbox-tier"]) == ("Order 20270001 is shipped.", "rule")
        assert shop.orders.last.path == "/orders/20270001"
        assert not shop.small.requests and not shop.large.requests

    def test_a_missing_argument_falls_through(self, stack, shop):
        assert stack.post(chat("Where is my order?")).text == "small"
        assert shop.small.last.headers["x-signalbox-route"] == "rest" and not shop.orders.requests

    @pytest.mark.parametrize(
        ("status", "body"), [(404, {"status": "lost"}), (500, {"status": "lost"}), (200, {"other": 1})]
    )
    def test_a_failure_never_renders_the_success_template(self, stack, shop, status, body):
        shop.orders.script = lambda call: call.reply(body, status)
        reply = stack.post(chat("Where is my order 20270001?"))
        assert reply.status == 424 and "get_order" in reply.error and b"Order 20270001" not in reply.body
        assert reply.headers.get("x-signalbox-degraded") == (None if status == 200 else "tool")

    def test_a_client_that_hangs_up_mid_callout_harms_nobody(self, stack, shop):
        gone = threading.Event()
        shop.orders.script = lambda call: (gone.wait(10), call.reply({"status": "late"}))
        connection = http.client.HTTPConnection("127.0.0.1", stack.port)
        connection.request("POST", PATH, json.dumps(chat("Where is my order 20270001?")))
        wait_for(lambda: shop.orders.requests)
        connection.close()
        wait_for(lambda: stack.metric("signalbox_requests_total", outcome="client_left"))
        gone.set()
        assert stack.post(chat("Where is my order 20270002?")).text == "Order 20270002 is late."


class TestOfficialClients:
    ORDER, ANSWER = "Where is my order 20270001?", "Order 20270001 is shipped."
    CASES = ((WEATHER_QUESTION, "small"), (REFUND_QUESTION, "large"), (ORDER, ANSWER))

    @pytest.fixture
    def gpt(self, stack):
        return openai.OpenAI(base_url=stack.url + "/v1", api_key="k", max_retries=0)

    @pytest.fixture
    def claude(self, stack):
        return anthropic.Anthropic(base_url=stack.url, api_key="k", max_retries=0)

    @pytest.mark.parametrize(("question", "expected"), CASES)
    def test_chat_completions(self, gpt, shop, question, expected):
        assert gpt.chat.completions.create(**chat(question)).choices[0].message.content == expected
        chunks = gpt.chat.completions.create(**chat(question), stream=True)
        assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == expected

    @pytest.mark.parametrize(("question", "expected"), CASES)
    def test_responses(self, gpt, shop, question, expected):
        assert gpt.responses.create(model="m", input=question).output_text == expected
        events = gpt.responses.create(model="m", input=[user(question)], stream=True)
        assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == expected

    def test_a_rules_answer_satisfies_the_responses_stream_helper(self, gpt, shop):
        with gpt.responses.stream(model="m", input=self.ORDER) as stream:
            assert stream.get_final_response().output_text == self.ANSWER

    @pytest.mark.parametrize(("question", "expected"), CASES)
    def test_messages(self, claude, shop, question, expected):
        assert claude.messages.create(**chat(question), max_tokens=50).content[0].text == expected
        with claude.messages.stream(**chat(question), max_tokens=50) as stream:
            assert stream.get_final_text() == expected

    def test_each_api_gets_the_prompt_and_passages_in_its_own_place(self, gpt, claude, shop):
        gpt.responses.create(model="m", instructions="Be kind.", input=REFUND_QUESTION)
        assert shop.large.last.json["instructions"] == "Be kind.\n\nCite the passages."
        assert REFUND_PASSAGE in shop.large.last.json["input"]
        claude.messages.create(**chat(user([{"type": "text", "text": REFUND_QUESTION}])), max_tokens=50)
        assert shop.large.last.json["system"] == "Cite the passages."
        assert REFUND_PASSAGE in shop.large.last.messages[0]["content"][0]["text"]

    def test_what_cannot_fit_gets_each_apis_own_error(self, gpt, claude, shop):
        messages = [{"role": "system", "content": "Hi."}, user("Will it rain? " * 400)]
        with pytest.raises(openai.BadRequestError) as raised:
            gpt.chat.completions.create(**chat(*messages, max_tokens=10))
        assert raised.value.code == "context_length_exceeded"
        assert (
            f"is {WINDOW} tokens" in raised.value.message
            and f"({smol_tokens(messages)} in the messages" in raised.value.message
        )
        with pytest.raises(anthropic.BadRequestError, match=rf"prompt is too long: \d+ tokens > {WINDOW} maximum"):
            claude.messages.create(**chat(messages[1]), max_tokens=10)
        assert not shop.small.requests

    def test_stored_state_is_never_moved_by_intent(self, gpt, shop):
        assert gpt.responses.create(model="m", input="Fix this Rust code").output_text == "large"
        assert (
            gpt.responses.create(model="m", input="Fix this Rust code", previous_response_id="r").output_text == "small"
        )
        assert shop.small.last.json["model"] == "m"

    @pytest.mark.parametrize("path", [PATH, "/v1/responses", "/v1/messages"])
    @pytest.mark.parametrize("stream", [False, True])
    def test_usage_is_read_from_every_kind_of_reply(self, stack, shop, path, stream):
        def used():
            return [
                stack.metric("signalbox_tokens_total", upstream="large", type=kind, source="reported")
                for kind in ["input", "output"]
            ]

        settle(stack)
        before = used()
        stack.post({**chat("hi", stream=stream), "input": "hi"}, {"x-case": "roomy"}, path)
        wait_for(lambda: used() == [before[0] + 11, before[1] + 7])


def settle(stack):
    """Waits until the records of earlier tests have been reported."""
    counts = []
    wait_for(
        lambda: (
            counts.append(stack.metric("signalbox_requests_total")) or len(counts) > 8 and len(set(counts[-8:])) == 1
        )
    )


class TestFidelity:
    ODD = b'"tools":[],"stop":null,"seed":12345678901234567890,"temperature":1.0,"s":{"z":1,"a":{}},"chat_template_kwargs":{"x":"\\u00e9"}'

    def test_unknown_fields_survive_trimming_and_injection(self, stack, shop):
        """Peer faults 15 and 16."""
        newest = b'{"role":"user","x_new":[1.50],"content":[{"type":"text","cache":{ },"text":"Will it rain?"}]}'
        history = json.dumps(long_chat(60)[:-1]).encode()[:-1]
        reply = stack.post(b'{%s,"messages":%s,%s],"tail":-0.0}' % (self.ODD, history, newest), {"x-case": "prompted"})
        assert "x-signalbox-trimmed" in reply.headers and b"Be brief." in shop.small.last.body
        assert shop.small.last.body.startswith(b"{" + self.ODD) and shop.small.last.body.endswith(
            newest + b'],"tail":-0.0}'
        )

    def test_a_call_and_its_results_stay_or_go_together(self, stack, shop):
        """Peer fault 17."""
        calls = [{"id": name, "type": "function", "function": {"name": "f", "arguments": "{}"}} for name in "ab"]
        results = [{"role": "tool", "tool_call_id": name, "content": "sunny " * 10} for name in "ab"]
        messages = [
            long_chat(0)[0],
            user("Weather?"),
            {"role": "assistant", "content": None, "tool_calls": calls},
            *results,
            user(WEATHER_QUESTION),
        ]
        statuses = {stack.post(chat(*messages, max_tokens=reserve)).status for reserve in range(WINDOW - 220, WINDOW)}
        shapes = {tuple(message["role"] for message in received.messages) for received in shop.small.requests}
        assert statuses == {200, 400}
        assert shapes == {("system", "user", "assistant", "tool", "tool", "user"), ("system", "system", "user")}

    def test_base64_is_never_counted_as_text(self, stack, shop):
        """Peer fault 18."""
        data = base64.b64encode(bytes(range(256)) * 3000).decode()
        parts = [
            {"type": "text", "text": "What is this?"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64," + data}},
            {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}},
            {"type": "file", "file": {"file_data": data}},
            {"type": "hologram", "hologram": {"frames": [data]}},
        ]
        messages = [user("Hi"), {"role": "assistant", "content": None}, user(parts)]
        reply = stack.post(chat(*messages), {"x-case": "roomy"})
        assert reply.status == 200 and "x-signalbox-trimmed" not in reply.headers
        assert shop.large.last.messages == messages

    def test_schemas_passages_and_the_reserve_all_count(self, stack, shop):
        """Peer fault 19."""
        messages = long_chat(11, REFUND_QUESTION)
        room = WINDOW - smol_tokens(messages)
        tool = {"type": "function", "function": {"name": "f", "description": "Looks up the weather. " * 8}}
        assert "x-signalbox-trimmed" not in stack.post(chat(*messages, max_tokens=room), {"x-case": "strict"}).headers
        assert stack.post(chat(*messages, max_tokens=room + 1), {"x-case": "strict"}).status == 400
        assert stack.post(chat(*messages, max_tokens=room, tools=[tool]), {"x-case": "strict"}).status == 400
        assert int(stack.post(chat(*messages, max_tokens=room), {"x-case": "tight"}).headers["x-signalbox-trimmed"]) > 0

    @pytest.mark.parametrize(
        "filler",
        ["山川湖海日月星辰" * 250, "9f86d081884c7d65" * 64, "lorem ipsum dolor " * 60_000],
        ids=["cjk", "hex", "1mb"],
    )
    def test_a_question_at_the_end_of_dense_text_is_seen(self, stack, shop, filler):
        """Peer fault 20."""
        reply = stack.post(chat(f"{filler}\n{REFUND_QUESTION}"), {"x-case": "roomy"})
        assert reply.headers["x-signalbox-intent"] == "refund"

    def test_lone_surrogates_and_odd_header_bytes_pass(self, stack, shop):
        body = b'{"messages":[{"role":"user","content":"Will it rain \\ud83d?"}]}'
        assert stack.post(body, {"x-odd": b"\xff\xfe", "x-case": b"\xe9", "traceparent": b"\xff"}).text == "small"
        assert shop.small.last.body == body and shop.small.last.headers["x-odd"] == "\xff\xfe"

    @pytest.mark.parametrize(
        ("body", "cause"),
        [
            (b'{"messages": [', "not valid JSON at byte 14"),
            (b'{"messages": "\xff"}', "not valid UTF-8"),
            (b"[]", "JSON object"),
            (b"", "no body"),
            (b'{"model": "m"}', "`messages` must be an array"),
            (b'{"messages": [], "x": ' + b"[" * 100_000, "deeper than 128"),
            (b'{"messages": [], "m\\u0065ssages": []}', "`messages` appears twice"),
            (b'{"messages": [{"role": "user", "content": "a", "Content": "b"}]}', "`content` appears twice"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_a_body_that_cannot_be_read_gets_400(self, stack, shop, body, cause):
        reply = stack.post(body)
        assert reply.status == 400 and cause in reply.error and not shop.small.requests


class TestHttp:
    def test_trailers_end_a_request(self, stack, shop):
        """Peer fault 4."""
        reply = h2_request(stack.url + PATH, chat(*long_chat(60)), trailers={"x-checksum": "1"})
        assert "x-signalbox-trimmed" in reply.headers and smol_tokens(shop.small.last.messages) <= WINDOW
        assert h2_request(stack.url + PATH, chat(REFUND_QUESTION), trailers={"x-checksum": "1"}).text == "large"
        assert REFUND_PASSAGE in shop.large.last.messages[-1]["content"]

    def test_the_last_chunk_may_be_empty(self, send, shop):
        """Peer fault 5."""
        body = json.dumps(chat(REFUND_QUESTION)).encode()
        assert send([body[:10], body[10:40], body[40:]]).text == "large"
        assert shop.large.last.messages[-1]["content"].endswith(REFUND_QUESTION)

    def test_expect_continue_is_answered(self, stack, shop):
        body = json.dumps(chat(WEATHER_QUESTION)).encode()
        with socket.create_connection(("127.0.0.1", stack.port), 10) as wire:
            wire.sendall(
                b"POST %s HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: %d\r\n\r\n"
                % (PATH.encode(), len(body))
            )
            assert wire.recv(4096).startswith(b"HTTP/1.1 100")
            wire.sendall(body)
            assert wire.recv(4096).startswith(b"HTTP/1.1 200")

    @pytest.mark.parametrize("path", ["/openai/v1/chat/completions?api-version=1", "/v1//Chat/%63ompletions/"])
    def test_a_path_may_have_a_prefix_a_query_or_another_spelling(self, stack, shop, path):
        assert stack.post(chat("Fix this Rust code"), path=path).text == "large"

    @pytest.mark.parametrize(
        ("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress), ("deflate", zlib.compress)]
    )
    def test_compressed_requests_are_read(self, stack, shop, encoding, compress):
        """Peer fault 8."""
        headers = {"content-encoding": encoding}
        fitting = compress(json.dumps(chat(WEATHER_QUESTION)).encode())
        assert stack.post(fitting, headers).status == 200
        assert (shop.small.last.body, shop.small.last.headers["content-encoding"]) == (fitting, encoding)
        assert stack.post(compress(json.dumps(chat(REFUND_QUESTION)).encode()), headers).text == "large"
        assert REFUND_PASSAGE.encode() in shop.large.last.body and "content-encoding" not in shop.large.last.headers
        assert stack.post(compress(b" " * (LIMIT + 1)), headers).status == 413
        assert stack.post(fitting[:-6], headers).status == 400

    @pytest.mark.parametrize(("excess", "status"), [(-1, 200), (0, 200), (1, 413)])
    def test_the_default_limit_is_16_mib(self, send, shop, excess, status):
        """Peer fault 6."""
        body = json.dumps(chat(REFUND_QUESTION)).encode().ljust(LIMIT + excess)
        reply = send(body)
        assert reply.status == status
        assert f"limit of {LIMIT} bytes" in reply.error if status == 413 else len(shop.large.last.body) > len(body)

    def test_a_chunked_body_past_the_limit_is_refused(self, stack, shop):
        assert f"limit of {LIMIT} bytes" in stack.post([b" " * LIMIT, b"{}"]).error

    def test_an_upload_streams_through_unchanged(self, stack, shop):
        """Peer fault 7."""
        upload = bytes(range(256)) * 80_000
        assert stack.post(upload, {"content-type": "multipart/form-data; boundary=x"}, "/v1/files").status == 200
        assert shop.small.last.body == upload and "x-signalbox-intent" not in shop.small.last.headers

    def test_a_websocket_passes_both_ways(self, stack, shop):
        def echo(call):
            call.start(101, {"connection": "upgrade", "upgrade": "websocket"})
            call.wfile.write(call.rfile.read(4).upper())
            call.close_connection = True

        shop.small.script = echo
        with socket.create_connection(("127.0.0.1", stack.port), 10) as wire:
            wire.sendall(b"GET /v1/realtime HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
            assert wire.recv(4096).startswith(b"HTTP/1.1 101")
            wire.sendall(b"ping")
            assert wire.recv(4096) == b"PING"

    @pytest.mark.parametrize(
        ("path", "body"), [(PATH, chat(WEATHER_QUESTION)), ("/v1/models", None), ("/v1/embeddings", {"input": "a"})]
    )
    def test_a_clients_own_signalbox_headers_are_removed(self, stack, shop, path, body):
        """Peer fault 21."""
        names = [
            "X-Signalbox-Upstream",
            "x-signalbox-intent",
            "x-signalbox-agent",
            "x-signalbox-tenant",
            "x-signalbox-kb-version",
        ]
        assert request(stack.url + path, body, [(name, "large") for name in names * 2]).text == "small"
        assert "large" not in shop.small.last.headers.values()


class TestReplies:
    def test_compressed_replies_pass_as_they_are(self, stack, shop):
        """Peer fault 9."""
        error = gzip.compress(b'{"error": {"message": "slow down"}}')
        shop.small.script = lambda call: call.reply(error, 429, {"content-encoding": "gzip"})
        reply = stack.post(chat(WEATHER_QUESTION), {"accept-encoding": "gzip"})
        assert (reply.status, reply.headers["content-encoding"], reply.body) == (429, "gzip", error)
        packer = zlib.compressobj(wbits=31)
        chunks = [packer.compress(delta(word)) + packer.flush(zlib.Z_SYNC_FLUSH) for word in "ab"] + [packer.flush()]
        shop.small.script = lambda call: call.stream(chunks, {"content-encoding": "gzip"})
        assert gzip.decompress(stack.post(chat(WEATHER_QUESTION)).body) == delta("a") + delta("b")

    def test_an_event_may_be_split_at_any_byte(self, stack, shop):
        """Peer fault 10."""
        whole = event({"choices": [{"delta": {"content": "你好😀"}}]})
        for split in range(1, len(whole)):
            first_arrived = threading.Event()

            def halves(split=split, first_arrived=first_arrived):
                yield whole[:split]
                first_arrived.wait(10)
                yield whole[split:]

            shop.small.script = lambda call: call.stream(halves())
            connection = http.client.HTTPConnection("127.0.0.1", stack.port, timeout=10)
            connection.request("POST", PATH, json.dumps(chat(WEATHER_QUESTION)))
            reply = connection.getresponse()
            first = reply.read(split)
            first_arrived.set()
            assert first + reply.read() == whole
            connection.close()

    @pytest.mark.parametrize(
        ("status", "body"),
        [(400, b'{"error": {}}'), (503, b""), (200, b'{"usage": {"completion_tokens": 1000}}'), (200, b'{"usage": {"completion_tokens": 0}}'), (200, b'{"usage": {"prompt_tokens": -1e99}}')],
    )  # fmt: skip
    def test_errors_and_odd_usage_are_normal(self, stack, shop, status, body):
        """Peer faults 11 and 13."""
        shop.small.script = lambda call: call.reply(body, status)
        reply = stack.post(chat(WEATHER_QUESTION))
        assert (reply.status, reply.body) == (status, body)

    def test_a_stream_without_usage_is_estimated_and_timed(self, stack, shop):
        """Peer fault 11."""
        settle(stack)
        estimated = stack.metric("signalbox_tokens_total", type="output", source="estimated")
        timed = stack.metric("gen_ai_server_time_to_first_token_seconds_count")
        shop.small.script = lambda call: call.stream([delta("word")] * 9)
        assert stack.post(chat(WEATHER_QUESTION, stream=True)).body == delta("word") * 9
        wait_for(lambda: stack.metric("signalbox_tokens_total", type="output", source="estimated") == estimated + 9)
        wait_for(lambda: stack.metric("gen_ai_server_time_to_first_token_seconds_count") == timed + 1)
