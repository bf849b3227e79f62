"""The long forms of stock_test.py and sweep_test.py."""

import os

import pytest

from tests.replay.jobs import FLAP, STOCK, run_stock, sweep


@pytest.mark.parametrize("name", STOCK)
def test_twenty_runs_beside_a_hog_are_the_same(host, name):
    for _ in os.sched_getaffinity(0):
        host.spawn(["timeout", 600, "sh", "-c", "while :; do :; done"])
    outcomes = set()
    for _ in range(20):
        run = run_stock(host, name, ["--trace", "trace"])
        outcomes.add((run.stdout, run.stderr, (host.directory / "trace").read_bytes()))
    assert len(outcomes) == 1


@pytest.mark.parametrize("example, options", [("early_reply", []), ("double_deposit", FLAP)])
def test_a_fixed_example_passes_a_thousand_seeds(host, example, options):
    sweep(host, "1..1000", ["-j", 2, *options], [example, "--fixed"], timeout=600)
