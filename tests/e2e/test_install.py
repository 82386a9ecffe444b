"""What `cmake --install` puts in place. tests/deploy runs it under a real systemd."""

import re
import shlex
import shutil

import pytest

from harness import BUILD, cssl, curl, free_port, pattern, program, run, wait_until
from harness.tools import ROOT

pytestmark = pytest.mark.plain_only
AGENTS = ["cssl-gagent", "cssl-hagent", "cssl-dagent"]


@pytest.fixture(scope="module")
def prefix(module_lab):
    prefix = module_lab.folder / "prefix"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def commands():
    return re.findall(r"^  ([a-z]+) ", cssl("--help").stdout, re.M)


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]+", text))


def manual(prefix, name):
    page = run("man", "--warnings", "-E", "ascii", "--nh", "-M", prefix / "share/man", name, env={})
    assert page.stderr == ""
    return page.stdout


def test_the_installed_copy_serves_the_example_config(lab, prefix):
    port, site = free_port(), lab.pki.site()
    example = (prefix / "share/cssl/cssl.conf").read_text()
    text = example.replace(":443", f"127.0.0.1:{port}").replace("127.0.0.1:8080", lab.origin().address)
    (lab.folder / "tls").mkdir()
    shutil.copy(site.bundle, lab.folder / "tls/site.pem")
    process = lab.spawn("cssl", [prefix / "bin/cssl", "run", "-c", lab.write("example.conf", text)])
    process.wait_for_notification("READY")
    assert curl(f"https://127.0.0.1:{port}/bytes/1000").data == pattern(1000)
    process.stop()


def test_files_name_the_prefix_that_they_were_installed_to(prefix):
    for agent in AGENTS:
        assert (
            f"ExecStart={prefix}/bin/{agent} " in (prefix / f"lib/systemd/system/{agent}.service").read_text()
        )
    copied = re.findall(r"^C .* (\S+)$", (prefix / "lib/tmpfiles.d/cssl.conf").read_text(), re.M)
    assert sorted(copied) == sorted(str(path) for path in (prefix / "share/cssl").iterdir() if path.is_file())


def test_systemd_accepts_the_units(prefix):
    units = sorted((prefix / "lib/systemd/system").iterdir())
    assert len(units) == 5
    assert "cssl" not in run("systemd-analyze", "verify", "--man=no", *units).output


@pytest.mark.parametrize("agent", [*AGENTS, "cssl-acme"])
def test_a_unit_has_its_own_user_and_an_exposure_of_at_most_2(prefix, agent):
    unit = prefix / f"lib/systemd/system/{agent}.service"
    assert f"\nUser={agent}\n" in unit.read_text()
    assert f"\nu {agent} " in (prefix / "lib/sysusers.d/cssl.conf").read_text()
    if int(run("systemd-analyze", "--version").stdout.split()[1]) < 250:
        pytest.skip("this systemd cannot judge a unit that it has not loaded")
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_manual_has_every_command_and_flag(prefix):
    page = manual(prefix, "cssl")
    assert [name for name in commands() if not re.search(rf"^   {name}\b", page, re.M)] == []
    assert flags_in(page) == flags_in("".join(cssl(name, "--help").stdout for name in commands()))
    for agent in AGENTS:
        others = {"--create"} if agent == "cssl-hagent" else {"--create", "--listeners"}  # they share a page
        assert flags_in(manual(prefix, agent)) - others == flags_in(run(program(agent), "--help").stdout)


def test_the_manual_names_only_keys_that_exist(prefix):
    tags = re.findall(r"^\.TP\n(.*)", (prefix / "share/man/man5/cssl.conf.5").read_text(), re.M)
    keys = set(re.findall(r"[a-z_]+", " ".join(tags)))
    tables = "".join(path.read_text() for path in (ROOT / "common/config").glob("*.[ch]"))
    known = re.findall(r'(?:KEY\(|RULE\(|NAMED\("|\{ ")([a-z_]+)', tables)
    assert keys and keys <= set(known)
    assert "[listener NAME]" in manual(prefix, "cssl.conf")


def complete(prefix, line):
    words = line.split(" ")
    script = f"""
        PATH={prefix}/bin:$PATH; source {prefix}/share/bash-completion/completions/{words[0]}
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        $(complete -p {words[0]} | grep -o '_cssl[a-z_]*') {shlex.join([words[0], words[-1], words[-2]])}
        echo "${{COMPREPLY[@]}}"
    """
    return run("bash", "-c", script).stdout.strip()


@pytest.mark.parametrize(
    "line, offered",
    [
        ("cssl re", "reload rekey revoke"),
        ("cssl status --j", "--json"),
        ("cssl run --mode ", "http tcp"),
        ("cssl status -c ", ""),
        ("cssl issue --days 5 creds n1 ", "gagent hagent dagent acme"),
        ("cssl role -c file n1 a", "auto"),
        ("cssl role n1 -c ", ""),
        ("cssl-hagent --w", "--workers"),
    ],
)
def test_completion(prefix, line, offered):
    assert complete(prefix, line) == offered


def test_completion_asks_the_cluster_for_names(lab, prefix):
    site = lab.run(lab.origin())
    line = f"cssl drain -c {site.config_path} --force "
    assert wait_until(lambda: complete(prefix, line), "names") == "d1 g1 h1"
