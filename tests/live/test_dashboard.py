"""config/grafana.json and config/alerts.yml, against the scrape of a pair that uses everything."""

import json
import re
import subprocess

import pytest
import yaml

from lab import curl, wait_for
from lab.pair import Pair
from lab.support import ROOT

DASHBOARD = json.loads((ROOT / "config/grafana.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
TARGETS = [target for panel in PANELS for target in panel["targets"]]
ALERTS = yaml.safe_load((ROOT / "config/alerts.yml").read_text())["groups"][0]["rules"]
VARIABLES = {"$job": "weir", "$instance": ".*", "$service": ".*", "$__rate_interval": "4m"}
SCRAPED = 'job="weir",instance="a"'


@pytest.fixture(scope="module")
def series(module_lab):
    """Each is a metric's name, and its labels as the scrape has them."""
    pair = Pair(module_lab)
    for node in "ab":
        pair.start(node, {
            "control": {"metrics": "127.0.0.1:9480"},
            "resolvers": ["127.0.0.1"],
            "services": {"dead": pair.service(4, 80, 80) | {"health": {"type": "tcp", "fall": 1}},
                         "named": pair.service(4, 81, 80) | {"backends": [{"dns": "app."}]}},
            "routes": [{"to": "0.0.0.0/0", "via": ["198.51.100.2", "198.51.100.254"]},
                       {"to": "10.0.9.0/24", "via": "10.0.0.11"}],
            "firewall": [{"from": "lan", "to": "wan", "deny": ["tcp/25"]}],
            "protect": {"customers": {"to": ["10.0.9.0/24"], "out": "wan"}},
            "nat-log": {"file": str(pair.machines[node].directory / "nat.jsonl")}})

    def scrape():
        text = curl(pair.machines["a"], "127.0.0.1", "/metrics", 9480).decode()
        return "backend_down_timestamp" in text and "config_differs" in text and text

    text = wait_for(scrape, "a backend to fail, and the peer to connect", 60)
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
    return [("up", ""), *re.findall(r"^(\w+)(?:\{(.*)\})? \S+$", text, re.M)]


def filled(query):
    return re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)


def has_label(query, label):
    marked = 'label_replace({}, "has", "it", "{}", "{}")'
    return f'{marked.format(query, label, ".+")} and on (has) {marked.format("vector(1)", "", "")}'


def selectors(query):
    """One for each metric that it reads, and for each value that a matcher names."""
    for name, matchers in re.findall(r"\b(weir_\w+)(?:\{(.*?)\})?", query):
        yield name
        for label, values in re.findall(r'(\w+)[=!]~?"([\w|-]+)"', matchers):
            # A backend has one state at a time.
            yield from (f'{name}{{{label}="{value}"}}' if label != "state" else
                        f'{name}{{state!=""}}' for value in values.split("|"))


def assert_all_give_something(queries, series, directory):
    """With every series rising, so that no rate is zero."""
    inputs = [{"series": f"{name}{{{SCRAPED},{labels}}}", "values": "1+1x10"}
              for name, labels in series]
    checks = [{"expr": f"count({query}) > bool 0", "eval_time": "10m",
               "exp_samples": [{"labels": "{}", "value": 1}]} for query in sorted(set(queries))]
    (directory / "test.yml").write_text(yaml.safe_dump(
        {"tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": checks}]}))
    done = subprocess.run(["promtool", "test", "rules", directory / "test.yml"],
                          capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def queries_of(target):
    query = filled(target["expr"])
    yield query
    yield from selectors(query)
    shown = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
    if target.get("format") == "table":
        shown = re.search(r"by \((.*?)\)", query)[1].split(", ")
    yield from (has_label(query, label) for label in shown)


def test_every_panel_and_variable_finds_its_series_and_labels(series, tmp_path):
    queries = [query for target in TARGETS for query in queries_of(target)]
    queries += [has_label(*re.fullmatch(r"label_values\((.*), (\w+)\)",
                                        filled(variable["query"])).groups())
                for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    assert_all_give_something(queries, series, tmp_path)


def test_every_alert_names_real_series(series, tmp_path):
    assert_all_give_something([each for alert in ALERTS for each in selectors(alert["expr"])],
                              series, tmp_path)


@pytest.mark.parametrize("expr, legend", [
    ("sum(weir_flows", ""), ("weir_flow or vector(0)", ""), ("sum(weir_drops_total)", "{{reason}}"),
    ('weir_drops_total{reason=~"no-route|no-rout"}', "")])
def test_a_wrong_panel_would_be_noticed(series, tmp_path, expr, legend):
    with pytest.raises(AssertionError):
        assert_all_give_something(queries_of({"expr": expr, "legendFormat": legend}), series,
                                  tmp_path)


def test_panels_do_not_overlap_and_follow_the_chosen_source():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(place["x"] + x, place["y"] + y) for place in places
             for x in range(place["w"]) for y in range(place["h"])]
    assert len(cells) == len(set(cells)) and max(cells)[0] == 23
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)
    assert {panel["datasource"]["uid"] for panel in PANELS} == {"${datasource}"}
