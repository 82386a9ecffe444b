"""The HAgent on AWS-LC: what it adds, what it refuses, and how it gets on with one on OpenSSL."""

import os
from pathlib import Path

import pytest

from harness import cssl, program, render_config, run, s_client, wait_until
from harness.tools import AWS_LC, ROOT
from release import NEW, Version

pytestmark = pytest.mark.skipif(not AWS_LC, reason="run by ./dev test aws-lc")

ON_OPENSSL = Version("openssl", Path(os.environ.get("CSSL_OPENSSL_BUILD", ROOT / "build")).resolve(), ROOT)


def libraries(site):
    return {
        agent["name"]: agent["library"].split()[0] for agent in site.status()["agents"] if "library" in agent
    }


def visit(site, **options):
    with site.connect(**options) as client:
        assert client.get().status == 200
        return client


def make_certificate(lab, kind):
    options = ["-nodes", "-subj", "/CN=odd.test", "-keyout", "odd.key", "-out", "odd.crt"]
    run("openssl", "req", "-x509", "-newkey", kind, *options, cwd=lab.folder)
    return lab.folder / "odd.crt"


def test_the_library_is_named(lab):
    assert "(AWS-LC " in run(program("cssl-hagent"), "--version").stdout
    assert "(OpenSSL " in run(program("cssl-dagent"), "--version").stdout
    assert " library=AWS-LC/" in lab.run(lab.origin()).command("status").stdout


def test_chromium_connects_where_only_ml_kem_is_allowed(lab, pki):
    origin = lab.origin()
    site = lab.run(origin, listener={"groups": "X25519MLKEM768", "min_version": "1.3"})
    assert "cssl.conf: ok" in site.command("check").stdout.replace(site.config_path.name, "cssl.conf")
    assert s_client(site.address, "-groups", "X25519", check=False).returncode != 0
    lab.spawn("chromium", [*lab.browser(pki.site()), "--remote-debugging-port=0", site.url("/quantum")])
    wait_until(lambda: any(request.target == "/quantum" for request in origin.requests), "the page", 120)


@pytest.mark.parametrize("feature", ["X448", "Ed448", "RSA-PSS", "PKCS#11"])
def test_what_it_lacks_is_refused_by_name_in_the_check_and_at_the_start(lab, pki, feature):
    listener = {"address": "127.0.0.1:8443", "backend": "app", "certificate": pki.site().bundle}
    if feature == "X448":
        listener["groups"] = "X25519, X448"
    elif feature == "PKCS#11":
        listener |= {"certificate": pki.site().cert, "key": "pkcs11:token=web;pin-value=1234567"}
    else:
        listener["certificate"] = make_certificate(lab, feature.upper())
    config = lab.write(
        "cssl.conf", render_config({"listener web": listener, "backend app": {"server": "127.0.0.1:8080"}})
    )
    for command in ("check", "run"):
        result = cssl(command, "-c", config, check=False)
        assert result.returncode == 1
        assert any("AWS-LC" in line and feature in line for line in result.stderr.splitlines()), result.output
        assert "1234567" not in result.output


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_ticket_resumes_on_its_own_library_and_falls_back_on_the_other(lab, pki, version):
    origin = lab.origin()
    web = {"client_auth": "required", "client_ca": pki.client_ca}
    cluster = lab.cluster(origin, hagents=2, listener=web, start=False)
    ON_OPENSSL.assign(cluster["h2"])
    cluster.start()
    assert libraries(cluster) == {"h1": "AWS-LC", "h2": "OpenSSL"}
    for name in ("h1", "h2"):
        wait_until(lambda name=name: cluster[name].metrics()("cssl_ticket_keys") == 2, "shared keys")
    earlier = None
    for resting in ("h1", "h2", "h1"):
        cluster.command("drain", resting)
        if earlier:
            earlier = visit(cluster, resume=earlier)
            assert not earlier.tls.session_reused
        else:
            earlier = visit(cluster, version=version, identity=pki.client("alice"))
        earlier = visit(cluster, resume=earlier)
        assert earlier.tls.session_reused
        assert origin.requests[-1].header("x-ssl-client-cn") == "alice"
        cluster.command("undrain", resting)


def test_an_upgrade_in_place_changes_the_library_and_back(lab):
    programs = lab.folder / "bin"
    ON_OPENSSL.install(programs)
    site = lab.run(lab.origin(), executable=programs / "cssl")
    load = lab.wrk(site.url("/"), "-H", "Connection: close")
    with site.connect() as client:
        for build, library in ((NEW, "AWS-LC"), (ON_OPENSSL, "OpenSSL")):
            build.install(programs)
            assert site.upgrade()
            assert libraries(site) == {"h1": library}
            assert client.get().status == 200
            assert visit(site, resume=visit(site)).tls.session_reused
    report = load.finish()
    assert (report.errors, report.requests > 0) == (0, True), report.text
