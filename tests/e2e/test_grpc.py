"""A real gRPC client and server on either side of the three agents. Messages are plain bytes."""

import collections
import concurrent.futures
import contextlib
import queue
import threading

import grpc
import pytest

from crash_scenario import Crashes
from harness import TIMEOUT, pattern, wait_until

NO_PROXY = [("grpc.enable_http_proxy", 0)]


class Server:
    def __init__(self, lab, name):
        self.name, self.calls, self.cancelled = name.encode(), [], threading.Event()
        handlers = {
            "Echo": grpc.unary_unary_rpc_method_handler(self.echo),
            "Name": grpc.unary_unary_rpc_method_handler(lambda *_: self.name),
            "Fail": grpc.unary_unary_rpc_method_handler(self.fail),
            "Count": grpc.stream_unary_rpc_method_handler(lambda all, _: b"%d" % sum(map(len, all))),
            "Endless": grpc.unary_stream_rpc_method_handler(self.endless),
            "Watch": grpc.unary_stream_rpc_method_handler(self.watch),
            "Hang": grpc.unary_unary_rpc_method_handler(self.hang),
            "Chat": grpc.stream_stream_rpc_method_handler(lambda all, _: (each.upper() for each in all)),
        }
        server = grpc.server(concurrent.futures.ThreadPoolExecutor(8))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", handlers)])
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        lab.cleanup.callback(lambda: server.stop(None).wait())

    def echo(self, message, context):
        self.calls.append(message[:20])
        context.set_trailing_metadata([("client", dict(context.invocation_metadata())["x-forwarded-for"])])
        return message

    def fail(self, _, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such user: ")

    def hang(self, message, context):
        ended = threading.Event()
        self.calls.append(message)
        if context.add_callback(ended.set):
            ended.wait()
        return message

    def watch(self, message, context):
        yield message
        self.hang(b"watch", context)

    def endless(self, message, context):
        context.add_callback(self.cancelled.set)
        while context.is_active():
            yield message


@contextlib.contextmanager
def open_channel(site, pki):
    credentials = grpc.ssl_channel_credentials(pki.ca.read_bytes())
    with grpc.secure_channel(site.address, credentials, NO_PROXY) as channel:
        yield channel


@pytest.fixture(scope="module")
def servers(module_lab):
    return [Server(module_lab, name) for name in ("one", "two")]


@pytest.fixture(scope="module")
def site(module_lab, servers):
    return module_lab.run(servers, backend={"protocol": "h2"}, dagents=2)


@pytest.fixture
def channel(site, pki):
    with open_channel(site, pki) as channel:
        yield channel


@pytest.mark.parametrize("size", [0, 100, 3_000_000])
def test_a_unary_call_with_trailers(channel, size):
    answer, call = channel.unary_unary("/test/Echo").with_call(pattern(size), TIMEOUT)
    assert answer == pattern(size)
    assert dict(call.trailing_metadata()) == {"client": "127.0.0.1"}


def test_an_error_keeps_its_status(channel):
    """The server's message ends in a blank, which no field may."""
    with pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/test/Fail")(b"", TIMEOUT)
    assert (raised.value.code(), raised.value.details()) == (grpc.StatusCode.NOT_FOUND, "no such user:")


def test_calls_of_one_connection_are_balanced(channel):
    calls = [channel.unary_unary("/test/Name").future(b"", TIMEOUT) for _ in range(200)]
    assert collections.Counter(call.result() for call in calls) == {b"one": 100, b"two": 100}


def test_streams_in_each_direction_and_in_both(channel, servers):
    assert channel.stream_unary("/test/Count")(iter([pattern(50_000)] * 100), TIMEOUT) == b"5000000"

    endless = channel.unary_stream("/test/Endless")(pattern(50_000), TIMEOUT)
    assert all(next(endless) == pattern(50_000) for _ in range(100))
    endless.cancel()
    wait_until(lambda: any(server.cancelled.is_set() for server in servers), "the server to hear of it")

    words = queue.SimpleQueue()
    chat = channel.stream_stream("/test/Chat")(iter(words.get, None), TIMEOUT)
    for word in (b"each", b"awaits", b"its", b"answer"):
        words.put(word)
        assert next(chat) == word.upper()
    words.put(None)
    assert (list(chat), chat.code()) == ([], grpc.StatusCode.OK)


def test_calls_that_are_cancelled_after_one_message_disturb_no_other(channel):
    bystander = channel.unary_stream("/test/Watch")(b"stays", TIMEOUT * 4)
    assert next(bystander) == b"stays"
    for _ in range(900):
        call = channel.unary_stream("/test/Watch")(b"first", TIMEOUT)
        assert next(call) == b"first"
        call.cancel()
    assert bystander.is_active()
    bystander.cancel()


def test_a_channel_outlives_its_dagents_and_no_call_runs_twice(lab, pki):
    server = Server(lab, "one")
    crashes = Crashes(lab, server, backend={"protocol": "h2"})
    with open_channel(crashes.cluster, pki) as channel:
        for number in (b"1", b"2", b"3"):
            stream = channel.unary_stream("/test/Watch")(b"first", TIMEOUT)
            assert next(stream) == b"first"
            unanswered = channel.unary_unary("/test/Hang").future(number, TIMEOUT)
            wait_until(lambda: number in server.calls, "the call")  # noqa: B023
            crashes.kill()
            assert (unanswered.code(), stream.code()) == (
                grpc.StatusCode.UNAVAILABLE,
                grpc.StatusCode.INTERNAL,
            )
            assert channel.unary_unary("/test/Echo")(b"again", TIMEOUT) == b"again"
    assert [call for call in server.calls if call.isdigit()] == [b"1", b"2", b"3"]
    assert crashes.cluster.metrics("hagent")("cssl_handshakes_total", outcome="ok") == 1


def test_no_call_fails_or_repeats_through_drains_and_an_upgrade(site, servers, pki):
    done, answered = threading.Event(), []

    def call_on(channel, caller):
        while not done.is_set():
            message = b"call %d %d" % (caller, len(answered))
            answered.append(channel.unary_unary("/test/Echo")(message, TIMEOUT, wait_for_ready=True))

    def wait_for_more_calls():
        goal = len(answered) + 20
        wait_until(lambda: len(answered) > goal or any(caller.done() for caller in callers), "more calls")

    with open_channel(site, pki) as channel, concurrent.futures.ThreadPoolExecutor() as pool:
        callers = [pool.submit(call_on, channel, caller) for caller in range(3)]
        try:
            for name in ("d1", "d2"):
                wait_for_more_calls()
                site.command("drain", name)
                wait_for_more_calls()
                site.command("undrain", name)
            assert site.upgrade()
            wait_for_more_calls()
        finally:
            done.set()
        for caller in callers:
            caller.result()
    received = [call for server in servers for call in server.calls if call.startswith(b"call")]
    assert sorted(received) == sorted(answered)
