"""The status page in Chromium, and the data that a GAgent gets for it."""

import contextlib
import itertools
import json

import pytest
from websockets.sync.client import connect

from harness import TIMEOUT, free_port, wait_until
from harness.site import plain_get

MARKUP = "<img/src/onerror>"
SECRET = "hunter2"


class Tab:
    """One page, driven through the DevTools protocol."""

    def __init__(self, socket):
        self.socket, self.numbers = socket, itertools.count(1)

    def call(self, method, **params):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(TIMEOUT))).get("id") != number:
            pass
        return message["result"]

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def text(self, selector):
        return " ".join((self.value(f"document.querySelector('{selector}')?.innerText") or "").split())

    def wait_for(self, selector, text):
        try:
            wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")
        except AssertionError as error:
            raise AssertionError(f"{error}; the page has: {self.text('body')}") from None

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=width < 600,
        )

    def prefer(self, scheme):
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])


@contextlib.contextmanager
def open_tab(lab, url):
    port = free_port()
    lab.spawn("chromium", [*lab.browser(), f"--remote-debugging-port={port}", "about:blank"], port=port)

    def pages():
        return [
            each
            for each in json.loads(plain_get(f"127.0.0.1:{port}", "/json").text)
            if each["type"] == "page"
        ]

    with connect(wait_until(pages, "a tab")[0]["webSocketDebuggerUrl"], max_size=None, proxy=None) as socket:
        tab = Tab(socket)
        tab.call("Page.navigate", url=url)
        yield tab


def start_cluster(lab, api):
    checks = {"check": "tcp", "check_interval": "100ms", "check_fall": 1, "check_rise": 1}
    sections = {
        "backend api": {"server": api.address, **checks},
        "route api": {"path": "/api", "backend": "api"},
        "route canary": {"header": f"X-Key: {SECRET}", "backend": "odd"},
        "backend odd": {"server": f"unix:/{MARKUP}"},
    }
    return lab.cluster(lab.origin(), dagents=2, sections=sections)


def cluster_json(site):
    return json.loads(plain_get(site.metrics_address, "/cluster.json").text)


@pytest.mark.slow
@pytest.mark.plain_only
def test_the_page_follows_an_outage(lab):
    api = lab.origin()
    cluster = start_cluster(lab, api)
    client = cluster.connect()
    with open_tab(lab, f"http://{cluster['g1'].metrics_address}/") as tab:
        tab.resize(1200, 900)
        tab.wait_for("#backends", f"{api.address} up")
        assert (tab.text("#verdict"), tab.text("#warnings")) == ("Serving", "")
        assert f"web http on {cluster.address} app up" in tab.text("#listeners")
        assert " days " in tab.text("#certificates")
        assert MARKUP in tab.text("#backends")
        assert tab.value("document.images.length") == 0

        api.stop()
        cluster["d2"].kill()
        tab.wait_for("#warnings", "backend api has no server up Reported by dagent d1. Cure: start")
        tab.wait_for("#agents", "d2 dagent unreachable")
        assert tab.text("#verdict") == "Clients are affected"
        assert tab.text("#warnings article").startswith("backend api")
        assert "api /api api down" in tab.text("#routes")

        def errors_are_drawn():
            assert client.get("/api").status == 503
            return tab.text("#charts figure.bad").startswith("5xx errors")

        wait_until(errors_are_drawn, "the chart of errors")
        requests, errors = tab.text("#routes tr:nth-child(2)").split()[-2:]
        assert requests == errors and requests[0] in "123456789"
        assert "NaN" not in tab.value("document.querySelector('main').outerHTML")

        backgrounds = set()
        for scheme in ("light", "dark"):
            tab.prefer(scheme)
            backgrounds.add(tab.value("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
        tab.resize(360, 740)
        assert tab.value("document.documentElement.scrollWidth") <= 360
        loaded = tab.value("performance.getEntriesByType('resource').map((each) => each.name)")
        assert {name.rpartition("/")[2] for name in loaded} == {"cluster.json"}

        cluster["g1"].kill()
        tab.wait_for("#verdict", "The GAgent does not answer; this is from")
        assert "backend api has no server up" in tab.text("#warnings")


def test_a_gagent_is_told_no_text_of_the_config(lab):
    cluster = start_cluster(lab, lab.origin())
    cluster.config["listener web"]["key"] = f"/absent/{SECRET}.key"
    cluster.write_config()
    assert SECRET in cluster.command("reload", check=False).stderr
    assert SECRET in cluster.command("status").stdout
    data = cluster_json(cluster["g1"])
    assert [(each["kind"], each["agents"]) for each in data["warnings"]] == [
        ("reload_refused", ["hagent h1"])
    ]
    text = json.dumps(data)
    assert [each for each in (SECRET, str(lab.pki.site().bundle.parent), "ticket") if each in text] == []


def test_a_large_pool_is_cut_to_its_failing_servers_and_a_frozen_agent_holds_nothing_up(lab):
    origin, port = lab.origin(), free_port()
    servers = [f"127.0.1.{i}:{port}" for i in range(1, 61)]
    site = lab.run(
        [*servers, f"127.0.0.1:{port} weight=100"], backend={"eject_after": 1, "connect_retries": 0}
    )
    assert site.get().status in (502, 503)
    (backend,) = next(agent for agent in cluster_json(site)["agents"] if agent["name"] == "d1")["backends"]
    assert (len(backend["servers"]), backend["servers_omitted"]) == (50, 11)
    assert (backend["servers"][0]["address"], backend["servers"][0]["state"]) == (
        f"127.0.0.1:{port}",
        "ejected",
    )

    cluster = lab.cluster(origin, dagents=2)
    cluster["d2"].freeze()
    agents = {agent.get("name"): agent for agent in cluster_json(cluster["g1"])["agents"]}
    cluster["d2"].thaw()
    assert ("backends" in agents["d1"], "backends" in agents["d2"]) == (True, False)


def test_an_expired_certificate_is_critical_on_the_page_of_cssl_run(lab):
    site = lab.run(lab.origin(), listener={"certificate": lab.pki.server("old.test", days=-1).bundle})
    data = cluster_json(site)
    assert [(each["kind"], each["severity"]) for each in data["warnings"]] == [
        ("certificate_expired", "critical")
    ]
    (certificate,) = (each for agent in data["agents"] for each in agent["certificates"])
    assert (certificate["name"], certificate["expires"] < data["now_ms"] / 1000) == ("old.test", True)
    assert site.command("status", "--check", check=False).returncode == 1
