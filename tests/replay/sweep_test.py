"""Sweeps find the examples' bugs, and print commands that repeat them."""

import pytest

from tests.harness.host import namespaces_work
from tests.replay.jobs import FLAP, STOCK, pair, printed_commands, sweep

DEADLOCK = 67
side_by_side = pytest.mark.skipif(not namespaces_work(), reason="-j needs namespaces")


@pytest.mark.parametrize("example, options, symptom", [
    ("early_reply", [], "got no reply"), ("double_deposit", FLAP, "the balance is")])
def test_a_sweep_finds_the_bug_and_the_fix_cures_it(host, example, options, symptom):
    found = sweep(host, "1..200", ["-j", 2, *options], [example], status=1)
    assert symptom in found.stdout
    command, = printed_commands(found)
    for extra in ([], ["--trace", "trace"], ["--timeout", "100s"]):
        assert host.execute(command[:2] + extra + command[2:], status=1).stdout == found.stdout
    host.execute(command + ["--fixed"])


def test_the_deposit_bug_needs_the_flap(host):
    sweep(host, "1..10", ["-j", 2], ["double_deposit"])


@side_by_side
def test_side_by_side_runs_share_no_port(host):
    run = sweep(host, "1..8", ["-j", 4], ["sh", "-c", STOCK["pingpong-events"]])
    assert run.stderr == "softrvt: seeds 1..8 passed\n"


@side_by_side
def test_side_by_side_runs_report_the_lowest_seed(host):
    script = ["sh", "-c", "echo $SOFTRVT_SEED; [ $SOFTRVT_SEED -lt 7 ]"]
    run = sweep(host, "1..30", ["-j", 4], script, status=1)
    assert run.stdout == "7\n" and "seed 7 failed" in run.stderr


# Datagrams are not sent again, so one loss hangs the pair.
DATAGRAMS = ["sh", "-c", pair("ibv_ud_pingpong -g 0 -e -s 64 -n 100")]


def test_shrinking_turns_loss_into_a_rule_and_keeps_the_given_ones(host):
    flap = "port down at 500ms for 1ms"
    found = sweep(host, "1..20", ["--loss", "2%", "--fault", flap], DATAGRAMS, DEADLOCK)
    with_loss, shrunk = printed_commands(found)
    assert "--loss" in with_loss and "--loss" not in shrunk
    assert flap in shrunk and shrunk.count("--fault") == 2
    assert "never fired" not in host.execute(shrunk, DEADLOCK).stderr


def test_shrinking_says_when_the_random_faults_are_not_to_blame(host):
    found = sweep(host, "1..200", ["--dup", "0.001%"], ["early_reply"], status=1)
    assert "with no random faults" in found.stderr
    host.execute(printed_commands(found)[-1], status=1)
