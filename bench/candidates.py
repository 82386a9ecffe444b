"""C-SSL with its default settings, and the peers, tuned. Each has one worker and no access log."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from harness import Cluster, Identity, TlsClient, free_port, tool, wait_until
from harness.servers import nginx_config

from .rig import Rig, Server

OURS = "C-SSL"
SAME_TLS = {"OPENSSL_CONF": str(Path(__file__).with_name("openssl.cnf"))}
MOST_CONNECTIONS = 6000  # that any scenario brings to a peer


def is_stock(peer: str) -> bool:
    """Whether it is the distribution's build. Any other has its label in brackets."""
    return "(" not in peer


def _sites(rig: Rig, key: str, count: int) -> list[Identity]:
    """The one that the load asks for comes last, so it is nobody's default unless it is alone."""
    others = [rig.lab.pki.server(f"site{index}.example", kind=key) for index in range(count - 1)]
    return [*others, rig.lab.pki.site(key)]


def ours(
    rig: Rig, name: str = OURS, key: str = "ecdsa", mode: str = "http", sites: int = 1, **options: Any
) -> Server:
    """Under `cssl run`. The options are those of the harness's `Lab.run`."""
    listener = {"certificate": [site.bundle for site in _sites(rig, key, sites)], "mode": mode}
    options = {"servers": rig.origin, "prefix": rig.pinned, **options}
    instance = rig.lab.run(listener=listener, **options)
    return Server.of(name, instance.port, [instance.process])


def all_ours(rig: Rig, without: Collection[str] = (), **options: Any) -> list[Server]:
    """The default build, and then the others."""
    others = [
        ours(rig, f"{OURS}, {label}", executable=folder / "bin/cssl", **options)
        for label, folder in rig.builds.cssl.items()
        if label not in without
    ]
    return [ours(rig, **options), *others]


def cluster(rig: Rig, name: str, gagents: int = 1, **keys: Any) -> tuple[Server, Cluster]:
    """Separate agents with TCP links."""
    agents = rig.lab.cluster(rig.origin, gagents=gagents, start=False, **keys)
    for agent in agents.agents:
        agent.prefix = rig.pinned
    agents.start()
    return Server.of(name, agents.port, [agent.process for agent in agents.agents]), agents


def _peer(rig: Rig, name: str, port: int, command: Sequence[object], processes: int = 1) -> Server:
    process = rig.lab.spawn(re.sub(r"\W+", "-", name), [*rig.pinned, *command], SAME_TLS, port=port)
    wait_until(lambda: len(process.family()) >= processes, f"{name}'s worker")
    return Server.of(name, port, [process])


def nginx(rig: Rig, key: str = "ecdsa", sites: int = 1, build: str = "", group: str = "X25519") -> Server:
    port, folder = free_port(), rig.lab.new_path("nginx")
    *others, site = _sites(rig, key, sites)
    other_servers = "".join(
        f"""server {{ listen 127.0.0.1:{port}; server_name site{index}.example;
            ssl_certificate {other.cert}; ssl_certificate_key {other.key}; }}\n"""
        for index, other in enumerate(others)
    )
    http = f"""
        upstream origin {{ server {rig.origin}; keepalive 512; keepalive_requests 1000000000; }}
        ssl_protocols TLSv1.3; ssl_ecdh_curve {group}; ssl_session_timeout 1h;
        {other_servers}
        server {{
            listen 127.0.0.1:{port} ssl http2 backlog=4096; server_name localhost;
            ssl_certificate {site.cert}; ssl_certificate_key {site.key};
            client_body_buffer_size 64k;
            location / {{
                proxy_pass http://origin; proxy_http_version 1.1;
                proxy_buffering off; proxy_request_buffering off;
                proxy_buffer_size 64k; proxy_buffers 4 64k;
                proxy_set_header Connection ""; proxy_set_header Host $host;
                proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto https;
            }}
        }}"""
    config = rig.lab.write(f"{folder.name}/nginx.conf", nginx_config(folder, http, 2 * MOST_CONNECTIONS))
    name, program = (f"nginx ({build})", rig.builds.nginx[build]) if build else ("nginx", tool("nginx"))
    return _peer(rig, name, port, [program, "-e", "stderr", "-g", "user nobody nogroup;", "-c", config])


def haproxy(
    rig: Rig,
    key: str = "ecdsa",
    mode: str = "http",
    sites: int = 1,
    build: str = "",
    note: str = "",
    tuning: str = "",
) -> Server:
    certificates = " ".join(f"crt {site.bundle}" for site in _sites(rig, key, sites))
    port = free_port()
    http = """alpn h2,http/1.1
            http-reuse always
            option forwardfor
            http-request set-header X-Forwarded-Proto https"""
    text = f"""
        global
            nbthread 1
            maxconn {MOST_CONNECTIONS}
            tune.bufsize 32768
            tune.sched.low-latency on
            {tuning}
        listen site
            mode {mode}
            backlog 4096
            timeout connect 10s
            timeout client 1h
            timeout server 1h
            server origin {rig.origin}
            bind 127.0.0.1:{port} ssl {certificates} {http if mode == "http" else ""}\n"""
    config = rig.lab.write(f"haproxy{port}.cfg", text)
    name = "HAProxy" + " tcp" * (mode == "tcp") + f" ({build})" * bool(build) + f", {note}" * bool(note)
    return _peer(
        rig, name, port, [rig.builds.haproxy[build] if build else tool("haproxy"), "-db", "-f", config]
    )


def hitch(rig: Rig, key: str = "ecdsa", sites: int = 1) -> Server:
    port = free_port()
    command: list[object] = [tool("hitch"), f"--frontend=[127.0.0.1]:{port}", "--workers=1", "--backlog=4096"]
    command += [
        f"--backend=[127.0.0.1]:{rig.origin_port}",
        "--tls-protos=TLSv1.3",
        "--ocsp-dir=",
        "--log-level=0",
    ]
    command += ["--user=nobody", "--group=nogroup"] if os.geteuid() == 0 else []
    command += [site.bundle for site in reversed(_sites(rig, key, sites))]  # its default is the last
    server = _peer(rig, "hitch", port, command, processes=2)
    # As it starts, the worker moves itself to CPU 0, where the load is. A handshake shows that it has.
    TlsClient("127.0.0.1", port, verify=False).close()
    for pid in server.pids:
        os.sched_setaffinity(pid, {rig.server_core})
    return server


def http_peers(rig: Rig, key: str = "ecdsa", sites: int = 1) -> list[Server]:
    return [
        *(nginx(rig, key, sites, build) for build in ("", *rig.builds.nginx)),
        *(haproxy(rig, key, "http", sites, build) for build in ("", *rig.builds.haproxy)),
    ]


def tcp_peers(rig: Rig, key: str = "ecdsa", sites: int = 1) -> list[Server]:
    return [
        *(haproxy(rig, key, "tcp", sites, build) for build in ("", *rig.builds.haproxy)),
        hitch(rig, key, sites),
    ]


def peers(rig: Rig, key: str = "ecdsa", sites: int = 1) -> list[Server]:
    return [*http_peers(rig, key, sites), *tcp_peers(rig, key, sites)]


def apache(rig: Rig, name: str, key: str | None = None, proxy_to: Server | None = None) -> Server:
    """Serves the rig's files, or is a reverse proxy; with TLS if it is given a kind of key."""
    port, folder = free_port(), rig.lab.new_path("apache")
    modules = ["mpm_event", "authz_core"]
    text = f"""
        ServerName localhost
        ServerRoot {folder}
        DefaultRuntimeDir {folder}
        PidFile {folder}/apache.pid
        ErrorLog {folder}/error.log
        User nobody
        Group nogroup
        Listen 127.0.0.1:{port}
        ListenBackLog 4096
        ServerLimit 1
        StartServers 1
        ThreadsPerChild 16
        MaxRequestWorkers 16
        MinSpareThreads 1
        AsyncRequestWorkerFactor 256
        MaxKeepAliveRequests 0
        DocumentRoot {rig.files}
        <Directory />
            AllowOverride None
        </Directory>\n"""
    if key:
        site = rig.lab.pki.site(key)
        modules += ["ssl"]
        text += f"SSLEngine on\nSSLCertificateFile {site.cert}\nSSLCertificateKeyFile {site.key}\n"
    if proxy_to:
        modules += ["proxy", "proxy_http"]
        text += f"ProxyPass / http://127.0.0.1:{proxy_to.port}/\n"
    loads = "".join(f"LoadModule {each}_module /usr/lib/apache2/modules/mod_{each}.so\n" for each in modules)
    config = rig.lab.write(f"{folder.name}/apache.conf", loads + text)
    return _peer(rig, name, port, [tool("apache2"), "-DFOREGROUND", "-f", config], processes=2)
