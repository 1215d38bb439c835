"""config/alerts.yml under promtool's rule tests: what fires, and what must not."""

import subprocess

import yaml

from lab.support import ROOT

RULES = ROOT / "config/alerts.yml"
BACKEND = 'service="web",backend="10.0.0.11:80"'
DOWN = f'weir_backend_down_timestamp_seconds{{{BACKEND},cause="why",state="%s"}}'
RECEIVED = {"weir_packets_received_total{}": "0+600000x30"}

# Series with a sample a minute, and all that fires after half an hour.
CASES = [
    ({DOWN % "no-return-route": "5x30"}, ["WeirBackendHasNoReturnRoute"]),
    ({DOWN % "failing": "5x30"}, ["WeirBackendFailsConnections"]),
    ({DOWN % "failing": "_x29 5"}, []),
    ({DOWN % "no-return-route": "5x20 stale"}, []),
    ({f"weir_backend_downs_total{{{BACKEND}}}": "0x10 1 2 3 4 5x16"}, ["WeirBackendFlaps"]),
    ({f"weir_backend_downs_total{{{BACKEND}}}": "40x10 41x20"}, []),
    ({'weir_problems_total{problem="address-conflict"}': "0x25 1x5"}, ["WeirAddressConflict"]),
    ({'weir_problems_total{problem="address-conflict"}': "0x5 9x25"}, []),
    *(({f'weir_problems_total{{problem="{problem}"}}': values}, fired)
      for problem, alert in [("too-big-ignored", "WeirTooBigIgnored"),
                             ("mtu-black-hole", "WeirMtuBlackHole")]
      for values, fired in [("0+1x30", [alert]), ("0x25 1x5", [])]),
    *((RECEIVED | {f'weir_drops_total{{reason="{reason}"}}': values}, fired)
      for reason, alert in [("neighbor-unresolved", "WeirNeighborUnresolved"),
                            ("no-route", "WeirNoRoute")]
      # A dead path; a scanner's trickle; one burst.
      for values, fired in [("0+6000x30", [alert]), ("0+60x30", []), ("0x25 90000x5", [])]),
]


def rule_test(series, fired):
    return {
        "name": str(series), "interval": "1m",
        "input_series": [{"series": name.replace("{", '{job="weir",instance="a",'),
                          "values": values} for name, values in series.items()],
        "promql_expr_test": [{
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "30m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in fired]}]}


def test_alerts_fire_for_faults_and_not_for_noise(tmp_path):
    (tmp_path / "test.yml").write_text(yaml.safe_dump(
        {"rule_files": [str(RULES)], "tests": [rule_test(*case) for case in CASES]}))
    done = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"],
                          capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
