"""One scenario for any HTTP/2 client, in which the DAgent that carries it is killed three times.

The client gets /page, and then on the same connection, all at once: downloads /file; sends one POST to
/order; and for each N below ITEMS gets /item?N, whose body is N, and after it /seen?N. At the end it gets
/result?SHA256,GOOD_ITEMS,STATUS_OF_THE_POST. A browser does so because /page tells it to.
"""

import re
import threading

from harness import format_head, pattern, pattern_hash, wait_until

ITEMS, KILLS, SIZE = 40, 3, 8 << 20

PAGE = f"""<link rel=icon href="data:,"><script type=module>
const file = fetch("/file").then(r => r.arrayBuffer()).then(body => crypto.subtle.digest("SHA-256", body))
    .then(sum => Array.from(new Uint8Array(sum), byte => byte.toString(16).padStart(2, "0")).join(""));
const order = fetch("/order", {{ method: "POST", body: "one, please" }}).then(r => r.status);
const items = Promise.all(Array.from({{ length: {ITEMS} }}, async (_, n) => {{
    const body = await (await fetch(`/item?${{n}}`)).text();
    await fetch(`/seen?${{n}}`);
    return body == n;
}})).then(all => all.filter(good => good).length);
fetch("/result?" + await Promise.all([file, items, order]).catch(encodeURIComponent));
</script>""".encode()


def serve_file(peer, request, size, pause_after=None, etag='"1"'):
    """Serves pattern(size), or the range that is asked for. It can fall silent after so many bytes."""
    asked = re.fullmatch(r"bytes=(\d+)-\d*", request.header("range") or "")
    first = int(asked[1]) if asked else 0
    fields = {
        "ETag": etag,
        "Accept-Ranges": "bytes",
        "Content-Length": size - first,
        "Cache-Control": "no-store",
    }
    if asked:
        fields["Content-Range"] = f"bytes {first}-{size - 1}/{size}"
    peer.send(format_head(f"HTTP/1.1 {206 if asked else 200} OK", fields))
    rest = memoryview(pattern(size))[first:]
    peer.send(rest[:pause_after])
    if pause_after is not None and pause_after < len(rest):
        peer.recv()


class Crashes:
    """All connections start at d1. `kill` kills the DAgent that has them, once the other can take over."""

    def __init__(self, lab, servers, **keys):
        self.cluster = lab.cluster(servers, dagents=2, start=False, **keys)
        self.carrier, self.spare = self.cluster["d1"], self.cluster["d2"]
        for name in ("d1", "h1", "g1"):
            self.cluster[name].start()

    def prepare(self):
        if not self.spare.running:
            self.spare.start()
        wait_until(lambda: self.cluster.metrics("gagent")("cssl_peers", role="dagent") == 2, "the links")

    def kill(self):
        self.prepare()
        self.carrier.kill()
        self.carrier, self.spare = self.spare, self.carrier


def run_scenario(lab, start_client):
    """`start_client(cluster)` starts the client in the background."""
    origin = lab.origin()
    rounds = [threading.Event() for _ in range(KILLS + 1)]

    def item(peer, request):
        number = request.target.partition("?")[2]
        rounds[int(number) % len(rounds)].wait()
        origin.respond(peer, request, number.encode())

    def file(peer, request):
        serve_file(peer, request, SIZE, None if len(origin.seen("/file")) > KILLS else SIZE // 8)

    page = format_head("HTTP/1.1 200 OK", {"Content-Type": "text/html", "Content-Length": len(PAGE)}) + PAGE
    origin.routes.update({"/item": item, "/file": file, "/page": lambda peer, _: peer.send(page)})
    origin.routes["/order"] = lambda peer, _: (peer.read_exactly(1 << 20), peer.close())
    for each in rounds:
        lab.cleanup.callback(each.set)
    crashes = Crashes(lab, origin)
    start_client(crashes.cluster)

    wait_until(lambda: origin.seen("/order") and origin.seen(f"/item?{ITEMS - 1}"), "the first requests", 120)
    for number, this_round in enumerate(rounds):
        wait_until(lambda: len(origin.seen("/file")) > number, "the download")  # noqa: B023
        this_round.set()
        origin.wait_for(f"/seen?{number}")
        if number < KILLS:
            crashes.kill()
    results = wait_until(
        lambda: [r.target for r in origin.requests if "/result" in r.target], "the result", 60
    )
    assert results == [f"/result?{pattern_hash(SIZE)},{ITEMS},502"]
    assert len(origin.seen("/order")) == 1
    assert len(origin.seen(f"/item?{KILLS}")) > 1
    assert origin.seen("/file")[-1].header("range")
