"""`cssl run`: its flags, its folder, and the lives of its agents."""

import os
import pwd
import re
import shutil
import signal
import stat
from pathlib import Path

import pytest

from harness import cssl, curl, free_port, is_alive, program, wait_until

COMMANDS = [
    "run",
    "acme",
    "init",
    "issue",
    "check",
    "status",
    "drain",
    "undrain",
    "role",
    "reload",
    "rekey",
    "revoke",
]
SITE = ["--listen", "127.0.0.1:1", "--backend", "127.0.0.1:1"]


def copy_programs(lab):
    folder = lab.new_path("bin")
    shutil.copytree(Path(program("cssl")).parent, folder)
    return folder


def test_every_command_has_help_and_a_version_and_each_flag_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    assert re.findall(r"^  (\w+)  ", cssl("--help").stdout, re.M) == COMMANDS
    for command in COMMANDS:
        text = cssl(command, "--help").stdout
        assert text.startswith(f"Usage: cssl {command} ")
        assert f"cssl {command}" in manual
        assert [flag for flag in re.findall(r"--[a-z-]+", text) if flag not in manual] == []
    assert re.match(r"cssl \d+\.\d+", cssl("--version").stdout)
    assert cssl("run", "--version").stdout == cssl("--version").stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["serve"], 'no command "serve"'),
        (["status"], "-c FILE"),
        (["drain", "-c", "x"], "an argument is missing"),
        (["run"], "give --listen and --backend"),
        (["run", "-c", "x", "--listen", ":1"], "--listen cannot go with -c"),
        (["run", "-c", "absent.conf"], "absent.conf"),
        (["run", "--listen", ":1", "--backend", "http://app"], "--backend: .* is a URL"),
        (["run", *SITE, "--mode", "udp"], "http or tcp"),
        (["run", *SITE, "--key", "k"], "add --cert"),
        (["run", *SITE, "--cert", "absent.pem"], "absent.pem(.|\n)*h1 could not start"),
    ],
)
def test_mistakes_are_explained(tmp_path, words, complaint):
    result = cssl(*words, check=False, cwd=tmp_path)
    assert result.returncode != 0
    assert re.search(complaint, result.stderr), result.stderr


def test_two_flags_serve_and_a_stop_leaves_nothing(lab):
    origin, port, temporary = lab.origin(), free_port(), lab.new_path("tmp")
    temporary.mkdir()
    command = [program("cssl"), "run", "--listen", f"127.0.0.1:{port}", "--backend", origin.address]
    process = lab.spawn("cssl", command, {"TMPDIR": str(temporary), "WATCHDOG_USEC": "1000000"})
    process.wait_for_notification("READY")
    certificate = Path(process.wait_for_log(r"self-signed .* --cacert (\S+)")[1])
    assert curl("--cacert", certificate, f"https://127.0.0.1:{port}/").stdout.strip() == "origin"
    assert stat.S_IMODE(certificate.parent.stat().st_mode) == 0o700
    names = sorted(Path(f"/proc/{pid}/comm").read_text().strip() for pid in process.family())
    assert names == ["cssl", "cssl-dagent", "cssl-gagent", "cssl-hagent", "cssl-keeper", "cssl-keeper"]
    process.wait_for_notification("WATCHDOG")
    process.stop()
    assert not any(map(is_alive, process.family()))
    assert list(temporary.iterdir()) == []


def test_relative_and_awkward_paths_and_a_long_run_dir(lab):
    origin, port, site = lab.origin(), free_port(), lab.pki.site()
    lab.write("my certs, #1/a.pem", site.bundle.read_bytes())
    run_dir = "long; " * 25 + "run"
    flags = [
        "--backend",
        origin.address,
        "--cert",
        "my certs, #1/a.pem",
        "--run-dir",
        run_dir,
        "--mode",
        "tcp",
    ]
    process = lab.spawn("cssl", [program("cssl"), "run", "--listen", f"127.0.0.1:{port}", *flags])
    process.wait_for_notification("READY")
    assert curl(f"https://127.0.0.1:{port}/").stdout.strip() == "origin"
    config = lab.folder / run_dir / "cssl.conf"
    assert "d1" in cssl("status", "-c", config).stdout
    second = cssl("run", *SITE, "--run-dir", run_dir, check=False, cwd=lab.folder)
    assert second.returncode == 1
    assert "another `cssl run` uses" in second.stderr
    sockets = Path(re.search(r"unix:(.*)/gagent/", config.read_text())[1])
    process.stop()
    assert not sockets.exists()
    assert list(config.parent.glob("*.pid")) == []


def test_it_overwrites_no_config_of_the_users_and_shares_no_folder(tmp_path):
    (tmp_path / "cssl.conf").write_text("mine")
    assert "would overwrite" in cssl("run", *SITE, "--run-dir", tmp_path, check=False).stderr
    assert (tmp_path / "cssl.conf").read_text() == "mine"
    tmp_path.chmod(0o777)
    assert "another user may write" in cssl("run", *SITE, "--run-dir", tmp_path, check=False).stderr


def test_a_busy_port_ends_the_run_with_the_agents_message(lab):
    origin = lab.origin()
    result = cssl("run", "--listen", origin.address, "--backend", origin.address, check=False)
    assert result.returncode == 1
    assert re.search("Address already in use(.|\n)*g1 could not start", result.stderr)


def test_each_agent_is_restarted_and_one_that_keeps_failing_ever_more_slowly(lab):
    site = lab.run(lab.origin())
    for name in ("d1", "h1", "g1"):
        site.kill(name)
        site.wait_for_log(f"{name} was killed by signal 9")
    wait_until(lambda: curl(site.url(), check=False).returncode == 0, "service")
    site.may_restart = True
    site.write_config("not a config")
    os.kill(site.pid("h1"), signal.SIGKILL)
    site.wait_for_log("h1 exited with status 1; restarting it in 400 ms")
    site.write_config()
    wait_until(lambda: curl(site.url(), check=False).returncode == 0, "service")


def test_signals_reach_the_agents_in_order_and_a_kill_takes_even_successors(lab):
    site = lab.run(lab.origin(), dagents=2)
    assert site.reload()
    assert re.findall(r"agent (\w+) info: reloaded", site.log) == ["h1", "d1", "d2", "g1"]
    assert not site.reload("not a config")
    assert site.log.count("reload failed") == 1
    site.write_config()

    before = site.pids()
    assert site.upgrade()
    assert re.findall(r"agent (\w+) info: upgraded", site.log) == ["d1", "d2", "h1", "g1"]
    assert not set(before.values()) & set(site.pids().values())
    site.kill("d2")
    assert site.get().status == 200

    site.process.kill()
    wait_until(lambda: not any(map(is_alive, site.process.family())), "every agent to die")


def test_a_broken_binary_stops_the_upgrade_there(lab):
    folder = copy_programs(lab)
    site = lab.run(lab.origin(), executable=folder / "cssl")
    before = site.pids()
    (folder / "cssl-hagent").unlink()
    assert not site.upgrade()
    assert [name for name, pid in site.pids().items() if pid != before[name]] == ["d1"]
    assert "the upgrade stopped at h1" in site.log
    assert site.get().status == 200


def test_a_stop_lets_a_response_finish(lab):
    origin = lab.origin()
    site = lab.run(origin)
    idle, busy = site.connect(), site.connect()
    assert idle.get("/").status == 200
    busy.send(b"GET /stall HTTP/1.1\r\nHost: localhost\r\n\r\n")
    origin.wait_for("/stall")
    site.process.may_exit = True
    site.process.signal(signal.SIGTERM)
    assert idle.read_until_end() == (b"", "close_notify")
    origin.release()
    answer, end = busy.read_until_end()
    assert answer.startswith(b"HTTP/1.1 200")
    assert end == "close_notify"
    assert site.process.wait() == 0


def test_a_second_interrupt_does_not_wait(lab):
    origin = lab.origin()
    site = lab.run(origin, cluster={"stop_timeout": "10m"})
    site.connect().send(b"GET /stall HTTP/1.1\r\nHost: localhost\r\n\r\n")
    origin.wait_for("/stall")
    site.process.may_exit = True
    site.process.ask(signal.SIGINT, "STOPPING")
    site.process.signal(signal.SIGINT)
    site.process.wait()
    assert not any(map(is_alive, site.process.family()))


@pytest.mark.root
def test_each_role_runs_as_its_own_user_and_owns_only_its_own_secrets(lab):
    users = {"gagent": "nobody", "hagent": "daemon", "dagent": "www-data"}
    uids = {role: pwd.getpwnam(user).pw_uid for role, user in users.items()}
    lab.folder.chmod(0o711)
    flags = [word for role, user in users.items() for word in (f"--{role}-user", user)]
    site = lab.run_flags(lab.origin(), *flags, executable=copy_programs(lab) / "cssl")
    assert site.reload()
    assert site.upgrade()
    site.kill("d1")
    wait_until(lambda: curl(site.url(), "--insecure", check=False).returncode == 0, "service")
    wait_until(lambda: site.metrics()("cssl_agent_ready") == 3, "all agents")
    assert site.get(ca=site.run_dir / "self-signed.pem").status == 200
    site.command("rekey")
    assert site.status()["warnings"] == []

    for role, uid in uids.items():
        assert f"Uid:\t{uid}\t{uid}\t{uid}" in Path(f"/proc/{site.pid(role[0] + '1')}/status").read_text()
    owners = {f"creds/{role}.pem": uid for role, uid in uids.items()}
    owners |= {"creds/ca.key": 0, "creds/operator.pem": 0, "self-signed.key": uids["hagent"]}
    for name, uid in owners.items():
        status = (site.run_dir / name).stat()
        assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (uid, 0o600), name
    assert [p for p in site.run_dir.rglob("*") if not p.is_socket() and p.stat().st_mode & 0o022] == []


@pytest.mark.root
def test_a_run_dir_that_another_group_may_write_to_is_refused(tmp_path):
    os.chown(tmp_path, 0, pwd.getpwnam("nobody").pw_gid)
    tmp_path.chmod(0o770)
    (tmp_path / "cssl.conf").write_text("mine")  # so that the run ends in any case
    assert "another user may write" in cssl("run", *SITE, "--run-dir", tmp_path, check=False).stderr


@pytest.mark.root
def test_an_agent_that_gives_up_root_gives_up_roots_terminal(lab):
    def terminal_of(name):
        return int(Path(f"/proc/{site.pid(name)}/stat").read_text().rpartition(")")[2].split()[4])

    master, terminal = os.openpty()
    script = f'#!/bin/sh\nexec 9<>{os.ttyname(terminal)}\nexec {program("cssl")} "$@"\n'
    on_terminal = lab.write("on-terminal", script)
    on_terminal.chmod(0o755)
    lab.folder.chmod(0o711)
    with open(master, "rb"), open(terminal, "rb"):
        site = lab.run_flags(lab.origin(), "--gagent-user", "nobody", executable=on_terminal)
        assert terminal_of("d1") != 0
        assert terminal_of("g1") == 0
        site.stop()


@pytest.mark.root
@pytest.mark.parametrize("tail", ["", "/", "/inner"])
def test_a_run_dir_behind_another_users_link_is_refused(tmp_path, tail):
    target, link = tmp_path / "target", tmp_path / "link"
    for folder in (target, target / "inner"):
        folder.mkdir(0o700)
        (folder / "cssl.conf").write_text("mine")  # so that the run ends in any case
    link.symlink_to(target)
    os.lchown(link, pwd.getpwnam("nobody").pw_uid, -1)
    assert "another user's link" in cssl("run", *SITE, "--run-dir", f"{link}{tail}", check=False).stderr
    assert list(target.rglob("creds")) == []
