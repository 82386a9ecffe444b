"""No command, flag, key, metric, route or JSON field of the last release is gone.

Every list is read from that release: from its help, its manual, its key table or its running agents.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_port, render_config, run, wait_until
from harness.site import plain_get
from harness.tools import AWS_LC
from release import NEW, OLD, PROGRAMS

pytestmark = pytest.mark.plain_only

FLAG_VALUES = {"ADDR": "127.0.0.1:1", "N": "1", "S": "1", "http|tcp": "tcp"}


def flags_in(help_text):
    """Each spelling of each flag, with a value if it takes one."""
    for spellings, value in re.findall(r"^ +(-[\w-]+(?:, -[\w-]+)?)(?: (\S+))?(?:  |$)", help_text, re.M):
        for flag in spellings.split(", "):
            yield [flag, FLAG_VALUES.get(value, "word")] if value else [flag]


def test_every_command_and_flag_is_accepted():
    names = re.findall(r"^  ([a-z]+)  ", OLD.cssl("--help").stdout, re.M)
    assert {"run", "revoke"} <= set(names)
    for name, *words in [["cssl", name] for name in names] + [[name] for name in PROGRAMS[1:]]:
        flags = list(flags_in(run(OLD.program(name), *words, "--help").stdout))
        assert ["--version"] in flags
        for flag in flags:  # with --help at the end, the line is read and nothing is done
            run(NEW.program(name), *words, *flag, *([] if flag[0] in ("-h", "--help") else ["--help"]))
        assert run(NEW.program(name), *words, "--no-such-flag", "--help", check=False).returncode == 2


def documented_keys(version):
    """{(section, key): (values, default)} from the manual, which a unit test holds to the key table."""
    page, keys = version.read("docs/configuration.md"), {}
    for section, text in re.findall(r"^#+ `\[(\w+)[^\n]*\n(.*?)(?=^#+ `\[|\Z)", page, re.M | re.S):
        table = re.search(r"^\| Key \| Value \| Default .*?\n\n", text, re.M | re.S)[0]
        for key, values, default in re.findall(r"^\| `(\w+)` \| (.*?) \|(.*?)\|", table, re.M):
            keys[section, key] = (values, default.strip(" `"))
    return keys


def test_every_default_is_the_same():
    old, new = documented_keys(OLD), documented_keys(NEW)
    assert old["listener", "mode"] == ("`http`, `tcp`", "http")
    # `auto` keeps all that `yes` gave: full failover, and no record that the network has not seen anyway.
    old["cluster", "seal_data"] = new["cluster", "seal_data"]
    assert {key: new[key][1] for key in old} == {key: default for key, (_, default) in old.items()}


def synonyms_in_release():
    """{word: words with the same meaning} from the release's key table; its manual lists only the first."""
    by_meaning = {}
    for word, meaning in re.findall(r'\{ "([^"]+)", (\w+) \}', OLD.read("common/config/keys.c")):
        by_meaning.setdefault(meaning, set()).add(word)
    return by_meaning.values()


def test_every_key_takes_every_value_that_it_took(lab, pki):
    OLD.cssl("init", lab.folder / "creds")
    client_files = {"client_ca": pki.clients.cert, "client_crl": pki.clients.crl()}
    base = {
        "cluster": {},
        "listener web": {"address": "127.0.0.1:1", "certificate": pki.site().bundle, "backend": "app"},
        "backend app": {"server": "127.0.0.1:2"},
        "route one": {"host": "localhost", "backend": "app"},
    }
    # The manual gives these only a kind of value, by kind or by key. Some keys need others beside them.
    samples = {
        "addresses": "127.0.0.1:3",
        "networks": "10.0.0.0/8",
        "name": "app",
        "word": "root",
        "host name": "localhost",
        "host names": "*.example.test",
        "words": "h2",
        "listener": "web",
        "include": lab.write("empty.conf", "[cluster]\n"),
        "credentials": "creds",
        "state_dir": ".",
        "certificate": pki.site().bundle,
        "key": pki.site().key,
        "server": "127.0.0.1:3 weight=1000",
        "key_passphrase_file": lab.write("pin", "1234\n"),
        "check_path": "/up",
        "tls_ca": pki.ca,
        **client_files,
    }
    with_client_ca = {"client_auth": "optional", "client_ca": pki.clients.cert}
    companions = {"client_auth": with_client_ca, "client_ca": with_client_ca, "client_crl": with_client_ca}
    companions |= {key: {"tls": True} for key in ("tls_ca", "tls_name")}
    companions |= {key: {"check": "http"} for key in ("check_path", "check_host")}
    synonyms = synonyms_in_release()

    def values_of(key, described, default):
        words = set(re.findall(r"`([^`=]+)`", described))
        words |= {word for group in synonyms if group & words for word in group}
        if key == "suites":  # each version needs one
            words = {", ".join(sorted(words))}
        ends = re.fullmatch(r"(\S+) to ([\w,]*\w)(?:, `.*)?", described)
        sample = samples.get(key, samples.get(described))
        return {str(value) for value in (*words, *(ends.groups() if ends else ()), default, sample) if value}

    def check(case):
        (kind, key), value, path = case
        section = next(name for name in base if name.startswith(kind))
        path.write_text(
            render_config({**base, section: base[section] | companions.get(key, {}) | {key: value}})
        )
        today = NEW.cssl("check", "-c", path, check=False)
        lost = today.returncode != 0 and OLD.cssl("check", "-c", path, check=False).returncode == 0
        assert not lost or (AWS_LC and value == "X448"), f"[{kind}] {key} = {value}: {today.output}"
        return (kind, key) if today.returncode == 0 else None

    keys = documented_keys(OLD)
    cases = [(key, value, lab.new_path("case")) for key in keys for value in values_of(key[1], *keys[key])]
    with ThreadPoolExecutor(2) as threads:
        assert set(threads.map(check, cases)) - {None} == set(keys)


@pytest.fixture(scope="module")
def sites(module_lab, pki):
    """The same site under each version, after the same traffic."""
    origin, sites, identity = module_lab.origin(), {}, pki.client("alice")
    for version in (OLD, NEW):
        log = module_lab.folder / f"{version}.access"
        sites[version] = site = module_lab.run(
            origin,
            cluster={"access_log": log, "access_log_format": "json"},
            listener={"client_auth": "optional", "client_ca": pki.clients.cert},
            executable=version.program("cssl"),
        )
        assert site.get("/", {"Referer": "/before", "User-Agent": "test"}, identity=identity).status == 200
        wait_until(lambda log=log: log.read_text().endswith("\n"), "the access log")
    return sites


def series_of(metrics):
    """{name: (type, [labels of each sample])}"""
    series = {name: (kind, []) for name, kind in re.findall(r"^# TYPE (\S+) (\S+)$", metrics.text, re.M)}
    for name, labels in re.findall(r"^(\w+)(?:\{(.*)\})? \S+$", metrics.text, re.M):
        family = name if name in series else name.rpartition("_")[0]  # a histogram's _bucket, _sum or _count
        pairs = re.findall(
            r'(\w+)="(.*?)"', labels.replace(NEW.number(), OLD.number()) if "_info" in name else labels
        )
        series[family][1].append({("__name__", name), *pairs})
    return series


def test_every_metric_is_there_with_its_type_and_labels(sites):
    old, new = (series_of(sites[version].metrics()) for version in (OLD, NEW))
    assert set(re.findall(r"^\| `(cssl_\w+)`", OLD.read("docs/monitoring.md"), re.M)) == set(old)
    assert {name: new.get(name, [None])[0] for name in old} == {name: kind for name, (kind, _) in old.items()}
    gone = [
        labels for name in old for labels in old[name][1] if not any(labels <= has for has in new[name][1])
    ]
    assert gone == []


def test_every_route_answers_alike(sites):
    paths = re.findall(r"^\| `(/\S*)` \|", OLD.read("docs/monitoring.md"), re.M)
    assert "/status.json" in paths
    for path in paths:
        old, new = (plain_get(sites[version].metrics_address, path) for version in (OLD, NEW))
        assert (new.status, new.header("content-type")) == (200, old.header("content-type")), path


def fields_of(value, path=""):
    """Every path into a JSON value, with the type that is found there. Agents are told apart by role."""
    if isinstance(value, dict):
        path += f"<{value['role']}>" if f"cssl-{value.get('role')}" in PROGRAMS else ""
        return {field for key, each in value.items() for field in fields_of(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, "list")} | {field for each in value for field in fields_of(each, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def status(version, site):
    return version.command(site, "status", "--json").stdout


def status_with_an_absent_member(version, site):
    config = site.run_dir / "absent.conf"
    config.write_text(
        re.sub(r"(?m)^hagents = ", f"hagents = 127.0.0.1:{free_port()}, ", site.config_path.read_text())
    )
    text = version.cssl("status", "-c", config, "--json").stdout
    assert "unreachable" in text
    return text


def status_page_data(_version, site):
    return plain_get(site.metrics_address, "/status.json").text


def access_log_line(version, site):
    return site.source_path.with_name(f"{version}.access").read_text().splitlines()[0]


@pytest.mark.parametrize("read", [status, status_with_an_absent_member, status_page_data, access_log_line])
def test_every_json_field_is_there_with_its_type(sites, read):
    old, new = (fields_of(json.loads(read(version, sites[version]))) for version in (OLD, NEW))
    assert len(old) > 10
    assert old - new == set()
