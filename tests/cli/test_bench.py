"""`weir bench`, in runs too short to measure anything: it checks all that the engine sends."""

import json
import os
import resource

import pytest

from lab.support import ROOT, run_program


def bench(*words, **options):
    return run_program("weir", "bench", "--no-hugepages", *words, timeout=600, **options)


def measured(*words, **options):
    done = bench("--json", *words, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def by_name(rows):
    return {row["name"]: row for row in rows}


@pytest.fixture(scope="module")
def default_run():
    return measured("--quick")


@pytest.fixture(scope="module")
def results(default_run):
    return by_name(default_run["scenarios"])


def listed():
    return [line.split()[0] for line in bench("--list").stdout.splitlines()]


def test_every_scenario_but_the_soak_runs_by_default_and_passes_its_own_checks(default_run):
    ran = [row["name"] for row in default_run["scenarios"] + default_run["pauses"]]
    assert ran == [name for name in listed() if name != "soak"]
    assert {"fullnat-1k", "snat-10m", "pause-reload-1m"} <= set(ran)


def test_the_manual_names_every_scenario():
    manual = (ROOT / "docs/performance.md").read_text()
    assert [name for name in listed() if f"`{name}`" not in manual] == []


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


@pytest.mark.parametrize("name", ["connections-1m", "proxied-connections-1m"])
def test_whole_connections_expire_as_fast_as_they_open(results, name):
    result = results[name]
    assert result["packets"] == 8 * result["connections"]
    assert result["connections"] > result["flows"] == result["flows_before"] >= 5000
    assert result["connections_per_second"] * 8 == pytest.approx(result["mpps"] * 1e6, rel=1e-3)


def test_frames_have_the_sizes_that_the_manual_gives(results):
    assert results["fullnat-1m"]["mean_frame_bytes"] == 64
    assert results["fullnat6-1m"]["mean_frame_bytes"] == 80
    assert results["mixed-sizes-1m"]["mean_frame_bytes"] == pytest.approx(
        (7 * 64 + 4 * 594 + 1518) / 12, rel=0.03)


def test_two_workers_use_two_cpus_if_they_may(results):
    allowed = os.sched_getaffinity(0)
    assert (results["hand-off-1k"]["workers"], results["hand-off-1k"]["cpus"]) == (
        2, min(len(allowed), 2))
    confined = bench("--quick", "hand-off-1k",
                     preexec_fn=lambda: os.sched_setaffinity(0, {min(allowed)}))
    assert "the workers took turns" in confined.stdout, confined.stderr


def test_work_on_all_flows_is_spread_over_many_turns(default_run):
    for pause in default_run["pauses"]:
        assert (pause["flows_before"], pause["flows"], pause["runs"]) == (5000, 0, 2)
        assert pause["turns"] > 5000 / 64
        assert 0 < pause["mean_us"] <= pause["longest_us"] <= pause["longest_seen_us"]


def test_a_small_soak_leaves_nothing_behind():
    [soak] = measured("soak", "--flows", "4096")["scenarios"]
    assert (soak["connections"], soak["workers"]) == (409600, 3)


def test_a_fullnat_flow_takes_at_most_256_bytes():
    [result] = measured("new-flows-1m")["scenarios"]
    assert result["flows"] == 1000000
    assert 128 < result["bytes_per_flow"] <= 256


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


def test_a_scenario_too_large_for_the_machine_says_so():
    if bench("--list", preexec_fn=limit_memory).returncode:
        pytest.skip("this build, as one with a sanitizer, cannot start under a limit on memory")
    named = bench("snat-10m", preexec_fn=limit_memory)
    assert named.returncode == 1
    assert "snat-10m: it needs" in named.stderr and "1024 MiB are available" in named.stderr

    default = measured("--flows", "50000000", preexec_fn=limit_memory)
    assert default["pauses"] == []
    assert "MiB are available" in by_name(default["skipped"])["snat-10m"]["reason"]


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
