"""Agents under systemd and `cssl run`: exits, activated sockets, reload results and private sockets."""

import os
import pwd
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import cssl, free_port, is_alive, program, run, wait_until
from harness.site import plain_get

# Gets a listening socket from the test, and passes it on as sd_listen_fds(3) describes.
ACTIVATE = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as manager:
    manager.connect(sys.argv[1])
    fd = socket.recv_fds(manager, 1, 1)[1][0]
os.dup2(fd, 3)
os.close(fd)
os.execve(sys.argv[2], sys.argv[2:], {**os.environ, "LISTEN_PID": str(os.getpid()), "LISTEN_FDS": "1"})
"""


def test_the_supervisor_sees_a_successor_die_while_the_old_process_lingers(lab):
    origin = lab.origin()
    cluster = lab.cluster(origin)
    client = cluster.connect()
    client.send(b"GET /stall HTTP/1.1\r\nHost: localhost\r\n\r\n")
    origin.wait_for("/stall")
    dagent, old = cluster["d1"], cluster["d1"].pid
    assert dagent.upgrade()
    dagent.process.signal(signal.SIGKILL)
    assert dagent.process.wait() == -signal.SIGKILL  # only its parent can learn that
    assert is_alive(old)


def test_an_activated_socket_outlasts_drain_upgrade_reload_and_restart(lab):
    cluster = lab.cluster(lab.origin(), workers=2, start=False)
    gagent, path = cluster["g1"], str(lab.folder / "manager")
    activated = socket.create_server((cluster.host, cluster.port), reuse_port=True)
    manager = socket.create_server(path, family=socket.AF_UNIX)
    lab.cleanup.enter_context(activated)
    lab.cleanup.enter_context(manager)
    gagent.prefix = [sys.executable, "-c", ACTIVATE, path]

    def start():
        gagent.start(wait=False)
        with manager.accept()[0] as peer:
            socket.send_fds(peer, [b"."], [activated.fileno()])
        gagent.process.wait_for_notification("READY")

    def drain():
        cluster.command("drain", "g1", "--force")
        assert activated.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)

    cluster["d1"].start()
    cluster["h1"].start()
    start()
    assert gagent.upgrade()
    for address in (f"127.0.0.1:{free_port()}", cluster.address):
        cluster.config["listener web"]["address"] = address
        assert cluster.reload()
    assert cluster.get().status == 200
    drain()
    gagent.stop()
    start()
    drain()
    waiting = cluster.connect_manually()
    cluster.command("undrain", "g1")
    waiting.handshake()
    assert waiting.get("/").status == 200


def test_the_reload_flag_fails_with_the_reason_when_the_agent_refuses(lab):
    cluster = lab.cluster(lab.origin())
    env = {"STATE_DIRECTORY": str(cluster.folder / "g1-gagent.state")}
    command = [program("cssl-gagent"), "--reload", cluster["g1"].pid]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cluster.config["listener web"]["address"] = [cluster.address, f"127.0.0.1:{taken.getsockname()[1]}"]
        cluster.write_config()
        refused = run(*command, env=env, check=False)
    assert refused.returncode == 1
    assert "Address already in use" in refused.stderr
    run(*command, env=env)
    assert "reloaded the config" in cluster["g1"].log


def test_the_metrics_address_outlives_the_gagent_and_its_own_process(lab):
    site = lab.run(lab.origin())

    def server():
        living = filter(is_alive, site.process.family())
        return [pid for pid in living if Path(f"/proc/{pid}/comm").read_text() == "cssl-metrics\n"]

    (first,) = wait_until(server, "the metrics server")
    os.kill(first, signal.SIGKILL)
    assert plain_get(site.metrics_address, "/healthz").status == 200
    site.kill("g1")
    assert site.metrics()("cssl_agent_up", agent="d1") == 1


def shares_memory(pid):
    """Only a link without encryption has a ring."""
    return bool(re.search("/memfd:(?!cssl-slots)", Path(f"/proc/{pid}/maps").read_text()))


@pytest.mark.root
@pytest.mark.plain_only
@pytest.mark.parametrize("owner", ["root", "nobody"])
def test_a_link_is_encrypted_if_another_user_owns_the_sockets_folder(lab, owner):
    (folder := lab.folder / "sockets").mkdir(0o755)
    os.chown(folder, pwd.getpwnam(owner).pw_uid, -1)
    cluster = lab.cluster(lab.origin(), start=False)
    cluster["d1"].address = f"unix:{folder}/d1"
    cluster.start()
    assert cluster.get().status == 200
    assert shares_memory(cluster["g1"].pid) == (owner == "root")


def can_connect(user, path, kind):
    script = "import socket, sys; socket.socket(socket.AF_UNIX, int(sys.argv[2])).connect(sys.argv[1])"
    command = ["/usr/bin/python3", "-c", script, path, str(int(kind))]
    result = subprocess.run(
        command, user=user, group=pwd.getpwnam(user).pw_gid, extra_groups=[], capture_output=True
    )
    assert result.returncode == 0 or b"PermissionError" in result.stderr, result.stderr
    return result.returncode == 0


@pytest.mark.root
@pytest.mark.plain_only
def test_only_the_agents_users_reach_the_sockets_of_a_run(lab):
    lab.folder.chmod(0o711)
    (programs := lab.folder / "bin").mkdir()
    run("cp", *map(program, ("cssl", "cssl-gagent", "cssl-hagent", "cssl-dagent")), programs)
    users = ["--gagent-user", "www-data", "--hagent-user", "daemon", "--dagent-user", "daemon"]
    site = lab.run_flags(lab.origin(), *users, executable=programs / "cssl")
    sockets = [path for path in site.run_dir.rglob("*") if path.is_socket()]
    assert len(sockets) == 7
    assert shares_memory(site.pid("g1"))
    for path in sockets:
        kind = socket.SOCK_DGRAM if path.parent.name == "notify" else socket.SOCK_STREAM
        assert (can_connect("www-data", path, kind), can_connect("nobody", path, kind)) == (True, False), path


@pytest.mark.root
@pytest.mark.parametrize("fault", ["owner", "mode", "link behind a link"])
def test_a_run_dir_under_a_folder_that_others_control_is_refused(tmp_path, fault):
    parent, nobody = tmp_path / "parent", pwd.getpwnam("nobody").pw_uid
    (run_dir := parent / "inner/run").mkdir(parents=True)
    (run_dir / "cssl.conf").write_text("mine")  # so that the run ends in any case
    if fault == "mode":
        parent.chmod(0o777)
    elif fault == "owner":
        os.chown(parent, nobody, -1)
    else:
        (parent := tmp_path / "theirs").mkdir()
        (parent / "link").symlink_to(run_dir)
        os.chown(parent, nobody, -1)
        (run_dir := tmp_path / "ours").symlink_to("theirs/link")
    refused = cssl(
        "run", "--listen", "127.0.0.1:1", "--backend", "127.0.0.1:2", "--run-dir", run_dir, check=False
    )
    assert f"another user may write to {parent}, and so could replace the run dir" in refused.stderr


def test_the_shipped_logrotate_file_rotates_while_the_config_is_broken(lab):
    path = lab.folder / "access.log"
    site = lab.run(lab.origin(), cluster={"access_log": path}, dagents=2)
    site.write_config("not a config")
    rules = (Path(__file__).parents[2] / "deploy/logrotate/cssl").read_text()
    rules = re.sub(r"! systemctl .*--signal=(\w+).*", rf"kill -\1 {site.process.pid}", rules)
    rules = re.sub(r" +su .*\n", "", rules).replace("/var/log/cssl/*.log", str(path))

    def is_logged(target):
        return site.get(target).status == 200 and path.exists() and target in path.read_text()

    wait_until(lambda: is_logged("/before"), "a line")
    run("logrotate", "--force", "--state", lab.folder / "state", lab.write("rules", rules))
    wait_until(lambda: is_logged("/after"), "a line in the new file")
    assert "/before" in (lab.folder / "access.log.1").read_text()
    assert "reload" not in site.log
