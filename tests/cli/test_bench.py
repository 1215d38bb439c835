"""`weir bench`, in runs too short to measure anything: it checks all that the engine sends."""

import json
import subprocess

import pytest

from lab import program


def bench(*words):
    return subprocess.run([program("weir"), "bench", *words], capture_output=True, text=True,
                          timeout=300)


@pytest.fixture(scope="module")
def results():
    done = bench("--quick", "--json")
    assert done.returncode == 0, done.stderr
    return {result["name"]: result for result in json.loads(done.stdout)["scenarios"]}


def test_every_listed_scenario_passes_its_own_checks(results):
    assert list(results) == [line.split()[0] for line in bench("--list").stdout.splitlines()]
    assert {"fullnat-1k", "fullnat-1m"} <= set(results)


def test_the_figures_agree_with_each_other(results):
    for result in results.values():
        assert 0 < result["best_cycles_per_packet"] <= result["median_cycles_per_packet"]
        assert result["generator_cycles_per_packet"] > 0
        assert result["mpps"] * 1e6 * result["cycles_per_packet"] == pytest.approx(
            result["tsc_hz"], rel=1e-3)


@pytest.mark.parametrize("name, before, after", [
    ("fullnat-1k", 1000, 1000), ("new-flows-1m", 0, 5000), ("static-1k", 0, 0),
    ("syn-cookies", 0, 0),
])
def test_the_table_holds_what_the_scenario_says(results, name, before, after):
    assert (results[name]["flows_before"], results[name]["flows"]) == (before, after)


def test_a_flood_adds_only_the_real_connections(results):
    flood = results["syn-flood"]
    assert 0 < flood["flows"] - flood["flows_before"] < flood["packets"] / 500


def test_named_scenarios_run_at_any_size_and_print_a_table():
    done = bench("snat-1m", "--flows", "333", "fullnat6-1k", "--packets", "1000")
    assert done.returncode == 0, done.stderr
    assert [line.split()[:2] for line in done.stdout.splitlines()[:3]] == [
        ["SCENARIO", "FLOWS"], ["snat-1m", "333"], ["fullnat6-1k", "333"]]
    assert "fullnat6-1k (2 of 2)" in done.stderr


def test_an_unknown_scenario_is_refused_before_any_runs():
    done = bench("fullnat-1k", "fulnat")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'no scenario "fulnat"' in done.stderr
