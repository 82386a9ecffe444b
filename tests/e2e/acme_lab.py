"""A CA for tests: Pebble on loopback, behind a proxy that adds what Debian's Pebble lacks."""

import base64
import http.client
import json
import ssl
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import TIMEOUT, Cut, free_port, program, tool, wait_until

NO_PROXY = {"no_proxy": "*"}
EAB_KEY = "c2l4dHktZm91ciBiaXRzIHdvdWxkIGJlIHRvbyBmZXcgZm9yIHRoaXM_"

HOOK = """#!{python}
import http.client, json, sys
action, name, value = sys.argv[1:]
with open({log!r}, "a") as log:
    print(action, name, value, file=log)
if "broken" in name:
    sys.exit(3)
server = http.client.HTTPConnection("127.0.0.1", {port})
record = json.dumps(dict(host=name + ".", value=value))
server.request("POST", "/set-txt" if action == "add" else "/clear-txt", record)
sys.exit(server.getresponse().status != 200)
"""


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def problem(status, kind, **headers):
    body = json.dumps({"type": f"urn:ietf:params:acme:error:{kind}", "detail": "as the test wishes"})
    return Reply(status, body.encode(), {name.replace("_", "-"): value for name, value in headers.items()})


@dataclass
class Request:
    method: str
    path: str
    body: bytes
    headers: dict

    @property
    def payload(self):
        encoded = json.loads(self.body)["payload"] if self.body else ""
        return json.loads(base64.urlsafe_b64decode(encoded + "==")) if encoded else None


class WebServer(ThreadingHTTPServer):
    """Answers with `answer(request)`, and hangs up if that is None."""

    def __init__(self, lab, answer, tls=None):
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def serve(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append(request := Request(self.command, self.path, body, dict(self.headers)))
                reply = answer(request)
                self.close_connection = not reply
                if reply:
                    self.send_response_only(reply.status)
                    for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(reply.body)

            do_GET = do_HEAD = do_POST = serve

        super().__init__(("127.0.0.1", free_port()), Handler)
        self.requests, self.port = [], self.server_address[1]
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        lab.cleanup.callback(self.server_close)
        lab.cleanup.callback(self.shutdown)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # tests kill the client in the midst of requests
            super().handle_error(request, client_address)


class Pebble:
    """It checks challenges at `http_port` and `tls_port`. A name is 127.0.0.1 until `point` moves it."""

    def __init__(self, lab, **settings):
        self.lab, site = lab, lab.pki.site()
        self.port, self.http_port, self.tls_port, self.dns_admin, admin, dns = (free_port() for _ in range(6))
        unused = ["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]
        places = [f"-dns01=127.0.0.1:{dns}", f"-management=127.0.0.1:{self.dns_admin}"]
        lab.spawn("names", [tool("pebble-challtestsrv"), *places, *unused], port=self.dns_admin)
        settings |= {
            "listenAddress": f"127.0.0.1:{self.port}",
            "managementListenAddress": f"127.0.0.1:{admin}",
        }
        settings |= {"certificate": str(site.cert), "privateKey": str(site.key)}
        settings |= {"httpPort": self.http_port, "tlsPort": self.tls_port}
        config = lab.write(lab.new_path("pebble.json").name, json.dumps({"pebble": settings}))
        env = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "15", "PEBBLE_AUTHZREUSE": "0", **NO_PROXY}
        lab.spawn(
            "pebble", [tool("pebble"), "-config", config, "-dnsserver", f"127.0.0.1:{dns}"], env, port=admin
        )
        self.trust = ssl.create_default_context(cafile=lab.pki.ca)
        self.root = lab.write(
            lab.new_path("root.pem").name, self.fetch(admin, Request("GET", "/roots/0", b"", {})).body
        )

    def fetch(self, port, request):
        server = http.client.HTTPSConnection("127.0.0.1", port, timeout=TIMEOUT, context=self.trust)
        try:
            server.request(request.method, request.path, request.body or None, request.headers)
            response = server.getresponse()
            headers = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
            return Reply(response.status, response.read(), headers)
        finally:
            server.close()

    def point(self, name, address):
        server = http.client.HTTPConnection("127.0.0.1", self.dns_admin, timeout=TIMEOUT)
        server.request("POST", "/add-a", json.dumps({"host": f"{name}.", "addresses": [address]}))
        assert server.getresponse().status == 200
        server.close()


class Ca:
    """One test's view of a Pebble. `before(request)` may return a Reply of its own, and
    `after(request, reply)` sees Pebble's. `directory_extras` are added to the directory."""

    def __init__(self, lab, pebble):
        self.lab, self.pebble, self.down = lab, pebble, False
        self.before, self.after, self.directory_extras = (
            (lambda request: None),
            (lambda request, reply: None),
            {},
        )
        self.orders = []  # the payloads of those that Pebble took
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(lab.pki.site().bundle)
        self.server = WebServer(lab, self._answer, tls)
        self.requests, self.url = self.server.requests, f"https://127.0.0.1:{self.server.port}"
        self.state, self.hook_log = lab.new_path("state"), lab.new_path("hook.log")

    def _answer(self, request):
        if self.down:
            return None
        if reply := self.before(request):
            return reply
        reply = self.pebble.fetch(self.pebble.port, request)
        if request.path == "/dir":
            reply.body = json.dumps(json.loads(reply.body) | self.directory_extras).encode()
        if reply.status == 201 and request.path == "/order-plz":
            self.orders.append(request.payload)
        self.after(request, reply)
        return reply

    def ordered(self, name):
        return sum(order["identifiers"][0]["value"] == name for order in self.orders)

    def section(self, **keys):
        """An [acme] section. With `cssl run`, pass state_dir too."""
        return {"accept_terms": True, "directory": f"{self.url}/dir", "ca": self.lab.pki.ca, **keys}

    def flags(self):
        return [
            "--acme-directory",
            f"{self.url}/dir",
            "--acme-ca",
            self.lab.pki.ca,
            "--state-dir",
            self.state,
        ]

    def hook(self):
        text = HOOK.format(python=sys.executable, log=str(self.hook_log), port=self.pebble.dns_admin)
        path = self.lab.write("dns hook; $(x)", text)
        path.chmod(0o700)
        return path

    def certificate(self, site, name, **options):
        """The DER of what is served for the name if Pebble has issued it, or else None."""
        try:
            with site.connect(sni=name, ca=self.pebble.root, **options) as client:
                return client.peer_der
        except (ssl.SSLError, Cut, ConnectionError):
            return None

    def await_certificate(self, site, name, other_than=None, **options):
        def fresh():
            found = self.certificate(site, name, **options)
            return found if found != other_than else None

        return wait_until(fresh, f"a certificate for {name}")

    def start_client(self, cluster, *arguments):
        """`cssl acme` for a cluster, with a disk of its own."""
        command = [program("cssl"), "acme", "-c", cluster.config_path, *arguments]
        process = cluster.spawn("acme", command, {"STATE_DIRECTORY": str(self.state), **NO_PROXY})
        process.wait_for_notification("READY")
        return process


def domains_of(site):
    return {each["name"]: each for each in site.status().get("domains", [])}


def await_state(site, name, state):
    def reached():
        found = domains_of(site).get(name)
        return found if found and found["state"] == state else None

    return wait_until(reached, f"{name} to be {state}")
