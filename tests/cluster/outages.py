"""An object store that can go away: a relay on loopback, in front of the tests' own S3 server."""

import contextlib
import http.client
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from unittest import mock

import fsspec


class Request(NamedTuple):
    method: str
    path: str
    sent: int


class Relay(ThreadingHTTPServer):
    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.store, self.requests = store, []
        self.back_at, self.manner = 0.0, "cut"

    def go_away(self, seconds, manner="cut"):
        """It answers "busy" or has its connections "cut", or it does the work but its answers are "lost"."""
        self.back_at, self.manner = time.monotonic() + seconds, manner

    def handle_error(self, *_):
        pass  # A client has hung up.


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        relay, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = relay.manner if time.monotonic() < relay.back_at else None
        relay.requests.append(Request(self.command, self.path, len(body)))
        status, headers, content = 503, [("Content-Length", "0")], b""
        if fault in (None, "lost"):
            with contextlib.closing(http.client.HTTPConnection(relay.store)) as store:
                store.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
                answer = store.getresponse()
                status, headers, content = answer.status, answer.getheaders(), answer.read()
        if fault in ("cut", "lost"):
            self.close_connection = True
            return
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(*(("Content-Length", len(content)) if name == "Transfer-Encoding" else (name, value)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextlib.contextmanager
def relayed():
    """Within the `s3` fixture. The client's own retries are off, so that even a short outage reaches ours."""
    clients = fsspec.get_filesystem_class("s3")
    with Relay(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        environment = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_port}", "AWS_MAX_ATTEMPTS": "1"}
        clients.clear_instance_cache()
        try:
            with mock.patch.dict(os.environ, environment), mock.patch.object(clients, "retries", 1):
                yield relay
        finally:
            clients.clear_instance_cache()
            relay.shutdown()
