"""The shipped alert rules and the dashboard's queries, run by promtool on made-up series."""

import json
import re
from pathlib import Path

import pytest

from harness import run

pytestmark = pytest.mark.plain_only

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
MINUTES = 65
NOW, DAY = MINUTES * 60, 86400


def warning(kind):
    return {f'cssl_warnings{{kind="{kind}"}}': (1, 0)}


def per_minute(bad, good):
    return (f"0+{bad}", f"0+{good}")


# For each alert, its series: the values that must fire it, and values that must not. 0+N grows by N a minute.
CASES = {
    "CsslAgentDown": {"up{}": (0, 1)},
    "CsslCannotServe": {"cssl_agent_ready{}": (0, 0), "cssl_agent_draining{}": (0, 1)},
    "CsslAgentBusy": {"cssl_agent_load_ratio{}": (0.9, 0.8)},
    "CsslHandshakesQueued": {
        'cssl_handshake_queue_delay_seconds_bucket{le="0.25"}': per_minute(950, 995),
        'cssl_handshake_queue_delay_seconds_bucket{le="1"}': per_minute(1000, 1000),
        'cssl_handshake_queue_delay_seconds_bucket{le="+Inf"}': per_minute(1000, 1000),
    },
    "CsslHandshakesFailing": {
        'cssl_handshakes_total{outcome="failed"}': per_minute(3000, 1000),
        'cssl_handshakes_total{outcome="ok"}': per_minute(7000, 9000),
    },
    "CsslServerErrors": {
        'cssl_requests_total{status="5xx"}': per_minute(700, 300),
        'cssl_requests_total{status="2xx"}': per_minute(9300, 9700),
    },
    "CsslBackendDown": {'cssl_backend_servers_up{backend="app"}': (0, 1)},
    "CsslBackendPartlyDown": {
        'cssl_backend_servers_up{backend="app",agent="d1"}': (0, 0),
        'cssl_backend_servers_up{backend="app",agent="d2"}': (2, 0),
    },
    "CsslConnectionsLost": {
        'cssl_failovers_total{outcome="reset"}': per_minute(1, 0),
        'cssl_failovers_total{outcome="resumed"}': per_minute(9, 9),
    },
    "CsslLimitReached": {'cssl_limit_refusals_total{limit="links"}': per_minute(90, 30)},
    "CsslCertificateExpiring": {
        "cssl_certificate_expiry_timestamp_seconds{}": (NOW + 13 * DAY, NOW + 15 * DAY)
    },
    "CsslCredentialExpiring": {
        "cssl_credential_expiry_timestamp_seconds{}": (NOW + 29 * DAY, NOW + 31 * DAY)
    },
    "CsslLedgerNotSaved": {"cssl_ledger_saved{}": (0, 1)},
    "CsslConfigsDiffer": {'cssl_config_info{digest="a"}': (1, 1), 'cssl_config_info{digest="b"}': (1, "_")},
    "CsslServerDown": warning("server_down"),
    "CsslNameUnresolved": warning("name_unresolved"),
    "CsslCertificateExpired": warning("certificate_expired"),
    "CsslCertificateMissing": warning("certificate_missing"),
    "CsslCertificateUnusable": warning("certificate_unusable"),
    "CsslClientTrust": warning("client_trust"),
    "CsslAcmeFailing": warning("acme_failing"),
    "CsslReloadRefused": warning("reload_refused"),
    "CsslConfigInvalid": warning("config_invalid"),
    "CsslPairBroken": warning("pair_broken"),
    "CsslAgentRevoked": warning("revoked"),
    "CsslAgentCrashed": {"cssl_crashes_total{}": ("0+1", "3+0")},
    "CsslKeeperMissing": warning("keeper_missing"),
}


def promtool_test(fires):
    series, checks = [], []
    for alert, case in CASES.items():
        job = "cssl" if alert == "CsslAgentDown" else alert  # which keeps the cases apart
        for name, values in case.items():
            series.append(
                {"series": name.replace("{", f'{{job="{job}",'), "values": f"{values[not fires]}x{MINUTES}"}
            )
        firing = f'count(ALERTS{{alertname="{alert}",job="{job}",alertstate="firing"}})'
        wanted = [{"labels": "{}", "value": 1}] if fires else []
        checks.append({"expr": firing, "eval_time": f"{MINUTES}m", "exp_samples": wanted})
    return {"interval": "1m", "input_series": series, "promql_expr_test": checks}


def test_each_alert_fires_on_its_fault_and_not_short_of_it(tmp_path):
    rules = ALERTS.read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(CASES)
    assert rules.count("  cure: ") == len(CASES)
    tests = [promtool_test(fires=True), promtool_test(fires=False)]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    run("promtool", "test", "rules", tmp_path / "tests.yml")


def test_every_kind_of_warning_has_an_alert():
    kinds = re.findall(r"^    X\(\w+, +(\w+),", (ROOT / "common/admin/warnings.h").read_text(), re.M)
    alerted = "|".join(re.findall(r'cssl_warnings\{kind=~?"(.*?)"', ALERTS.read_text())).split("|")
    by_their_own_metric = ["backend_down", "certificate_expiring"]
    assert sorted(kinds) == sorted(alerted + by_their_own_metric)


def test_the_dashboards_queries_parse_and_name_metrics_that_exist(lab, tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/cssl.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"query{i}", "expr": query.replace("$__rate_interval", "1m")}
        for i, query in enumerate(queries)
    ]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "rules.yml")

    site = lab.run(lab.origin(), sections={"route all": {"host": "localhost", "backend": "app"}})
    assert site.get(headers={"Host": "localhost"}).status == 200
    exposed = site.metrics().text
    for query in queries:
        (name,) = re.findall(r"cssl_\w+", query)
        labels = [label for group in re.findall(r"by \((.*?)\)", query) for label in group.split(", ")]
        sample = re.search(rf"^{name}\{{.*", exposed, re.M)
        assert sample and all(f'{label}="' in sample[0] for label in labels), query
