"""The package and its units under a real systemd, set up as "One machine" in docs/deployment.md says."""

import pytest
from containers import Load
from manual import PAGE, commands, provide_backend, provide_certificate

from harness import TlsClient, shared_pki, wait_until

UNITS = ["cssl-dagent", "cssl-hagent", "cssl-gagent"]
CONFIG = "/etc/cssl/cssl.conf"


@pytest.fixture(scope="module")
def machine(room, package):
    machine = room.boot("solo")
    provide_backend(machine)
    provide_certificate(machine, ".", shared_pki().site())
    machine.write("ca.pem", shared_pki().ca.read_bytes())
    machine.write(package.name, package.read_bytes())
    machine.sh(commands("deployment.md")["One machine"])
    return machine


def serves(machine, port=443):
    return machine.sh(f"curl -s -m 10 --cacert ca.pem https://localhost:{port}/", check=False).stdout == PAGE


def pids(machine):
    return {unit: machine.show(unit, "MainPID") for unit in UNITS}


def test_it_serves_port_443_once_started_and_logs_no_warning(machine):
    assert serves(machine)
    assert "warning" not in machine.journal()


@pytest.mark.parametrize("unit", UNITS)
def test_an_agent_runs_as_its_user_in_a_sandbox(machine, unit):
    pid = machine.show(unit, "MainPID")
    status = dict(line.split(":", 1) for line in machine.sh(f"cat /proc/{pid}/status").stdout.splitlines())
    assert machine.sh(f"id -un {status['Uid'].split()[0]}").stdout.strip() == unit
    assert int(status["CapBnd"], 16) == (1 << 10 if unit == "cssl-gagent" else 0)  # CAP_NET_BIND_SERVICE
    assert machine.sh(f"findmnt -N {pid} -no OPTIONS /").stdout.startswith("ro,")
    machine.sh(f"systemd-analyze security --threshold=20 {unit}")


def test_handshakes_yield_to_the_data_path(machine):
    assert "IDL" in machine.sh(f"ps -Lo cls= -p {machine.show('cssl-hagent', 'MainPID')}").stdout
    assert machine.show("cssl-hagent", "CPUWeight") == "10"


@pytest.mark.parametrize(
    "path, readers",
    [
        ("tls/site.key", ["cssl-hagent"]),
        ("creds/gagent.pem", ["cssl-gagent"]),
        ("creds/hagent.pem", ["cssl-hagent"]),
        ("creds/dagent.pem", ["cssl-dagent"]),
        ("creds/operator.pem", []),
        ("creds/ca.key", []),
        ("creds/ca.pem", [*UNITS, "nobody"]),
    ],
)
def test_a_key_is_readable_only_by_who_needs_it(machine, path, readers):
    machine.sh(f"test -s /etc/cssl/{path}")
    users = [*UNITS, "nobody"]
    assert [
        user for user in users if machine.succeeds(f"runuser -u {user} -- head -c0 /etc/cssl/{path}")
    ] == readers


def test_reload_opens_a_low_port_and_an_access_log(machine):
    before = pids(machine)
    with Load(machine, "127.0.0.1"):
        machine.sh(f"sed -i 's/^address = :443/&, :444/' {CONFIG}; systemctl reload cssl.target")
        wait_until(lambda: serves(machine, 444), "the new port")
    machine.sh(f"sed -i 's/^; access_log/access_log/' {CONFIG}; cssl reload -c {CONFIG}")
    for _ in ("first", "second", "third"):
        wait_until(lambda: serves(machine) and machine.succeeds("test -s /var/log/cssl/access.log"), "a line")
        machine.sh("logrotate --force /etc/logrotate.d/cssl")
    machine.sh("test -s /var/log/cssl/access.log.3.gz")
    machine.sh(f"sed -i 's/^access_log/; &/' {CONFIG}; cssl reload -c {CONFIG}")
    assert pids(machine) == before


def test_a_bad_config_leaves_it_serving(machine):
    machine.sh(f"cp {CONFIG} good.conf; echo 'sever = x' >>{CONFIG}")
    for unit in UNITS:
        assert not machine.succeeds(f"systemctl reload {unit}")
    wait_until(lambda: 'did you mean "server"' in machine.journal(), "the complaint")
    machine.sh(f"cp good.conf {CONFIG}")
    wait_until(lambda: machine.show("cssl-gagent", "ActiveState") == "active", "the reload to end")
    assert serves(machine)


def test_decrees_reach_the_state_directories(machine):
    machine.sh(f"cssl rekey -c {CONFIG}")
    ledgers = " && ".join(f"test -s /var/lib/{unit}/*.ledger" for unit in UNITS)
    wait_until(lambda: machine.succeeds(ledgers), "the ledgers")


def test_installing_the_package_again_upgrades_in_place(machine):
    with Load(machine, "127.0.0.1"):
        for _ in range(2):
            before = pids(machine)
            machine.sh("dpkg -i cssl_*.deb")
            assert all(pid not in ("0", before[unit]) for unit, pid in pids(machine).items())
            gone = f"! ps -p {','.join(before.values())}"
            wait_until(lambda gone=gone: machine.succeeds(gone), "the old processes to end")
    for unit in UNITS:
        assert machine.show(unit, "NRestarts") == "0"
        fed = machine.show(unit, "WatchdogTimestampMonotonic")
        wait_until(lambda u=unit, f=fed: machine.show(u, "WatchdogTimestampMonotonic") != f, "a sign of life")
    assert ":444" in machine.sh(f"cat {CONFIG}").stdout


def test_a_broken_binary_leaves_the_old_one_serving(machine):
    before = pids(machine)
    machine.sh("mv /usr/bin/cssl-gagent{,.good}; cp /bin/false /usr/bin/cssl-gagent")
    machine.sh("systemctl kill --kill-who=main --signal=USR2 cssl-gagent")
    wait_until(lambda: "upgrade failed" in machine.journal(), "the complaint")
    machine.sh("mv /usr/bin/cssl-gagent{.good,}")
    assert serves(machine) and pids(machine) == before


@pytest.mark.parametrize("unit, signal", [*((unit, "KILL") for unit in UNITS), ("cssl-dagent", "STOP")])
def test_a_dead_or_hung_agent_is_restarted(machine, unit, signal):
    old = machine.show(unit, "MainPID")
    machine.sh(f"kill -{signal} {old}")
    wait_until(lambda: machine.show(unit, "MainPID") not in ("0", old), "a new process", 120)
    wait_until(lambda: serves(machine), "service")


@pytest.mark.parametrize("unit", ["cssl-gagent", "cssl-dagent"])
def test_a_connection_outlives_the_working_process_and_the_keeper(machine, unit):
    machine.sh("systemctl restart cssl.target")
    wait_until(lambda: serves(machine), "service")
    restarts = machine.show(unit, "NRestarts")
    assert machine.show(unit, "OOMPolicy") == "continue"
    with TlsClient(machine.address, 443) as client:
        for victim in ("working process", "keeper", "working process"):
            assert client.get().text == PAGE
            old = machine.show(unit, "MainPID")
            keeper = machine.sh(f"ps -o ppid= -p {old}").stdout.strip()
            assert machine.sh(f"ps -o comm= -p {keeper}").stdout.strip() == "cssl-keeper"
            machine.sh(f"kill -9 {keeper if victim == 'keeper' else old}")
            wait_until(lambda old=old: machine.show(unit, "MainPID") not in ("0", old), "a new process")
            assert machine.sh(f"ps -o comm= -p {machine.show(unit, 'MainPID')}").stdout.strip() == unit
            wait_until(lambda: serves(machine), "service")
            machine.sh(f"systemctl reload {unit}")
        assert client.get().text == PAGE
    assert machine.show(unit, "NRestarts") == restarts

    old = machine.show(unit, "MainPID")
    machine.sh(f"systemctl kill --signal=KILL {unit}")
    wait_until(lambda: machine.show(unit, "MainPID") not in ("0", old) and serves(machine), "a restart")


def test_stop_is_clean_and_takes_the_gagent_first(machine):
    machine.sh("systemctl stop cssl.target")
    wait_until(lambda: all(machine.show(unit, "ActiveState") == "inactive" for unit in UNITS), "the stop")
    assert [machine.show(unit, "Result") for unit in UNITS] == ["success"] * 3
    ends = [int(machine.show(unit, "InactiveEnterTimestampMonotonic")) for unit in UNITS]
    assert ends == sorted(ends, reverse=True)
    machine.sh("systemctl start cssl.target")
    assert serves(machine)


def test_a_purge_stops_it_and_keeps_the_keys(machine):
    machine.sh("dpkg --purge cssl")
    assert not machine.succeeds("pgrep ^cssl")
    assert machine.sh("find /etc/systemd /usr /var/lib -xdev -name 'cssl*'").stdout == ""
    machine.sh("test -s /etc/cssl/tls/site.key")
