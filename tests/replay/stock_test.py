"""Unmodified programs repeat under loss. soak_test.py runs each many times."""

import pytest

from tests.replay.jobs import STOCK, pair, run_stock


@pytest.mark.parametrize("name", STOCK)
def test_a_seed_repeats(host, name):
    run = run_stock(host, name, ["--verify"])
    assert "two runs gave the same" in run.stderr and "may not repeat" not in run.stderr
    assert run.total("packets_dropped_by_fault") > 0


@pytest.mark.parametrize("name", ["pingpong", "ucx"])
def test_recording_does_not_change_the_run_and_a_seed_does(host, name):
    plain = run_stock(host, name).stdout
    assert run_stock(host, name, ["--trace", "trace", "--pcap", "pcap", "-v"]).stdout == plain
    assert run_stock(host, name, seed=2).stdout != plain


def rping_between_hosts(options=""):
    line = "rping -a 127.1.0.1 -C 50 -V"
    return pair(f"softrvt run --host 1 -- {line} -s",
                f"softrvt run --host 2 {options} -- {line} -c")


@pytest.mark.parametrize("rule, survives", [
    ("port down after 10th write for 100ms", True),
    ("port down on host 2 at 1.0002s for 100ms", True),
    ("partition 1 from 2 after 10th write for 100ms", True),
    ("drop 3rd ack", True),
    ("partition 1 from 2 after 10th write", False),
    ("change gid after 10th write", False),
    ("fail 20th completion with REM_ACCESS_ERR", False),
    ("fail 20th ibv_post_send", False),
    ("remove device after 10th write", False)])
def test_failures_between_hosts_repeat(host, rule, survives):
    options = ["--virtual", "--verify", "--seed", 1, "--timeout", "100s", "--fault", rule]
    run = host.run(["sh", "-c", rping_between_hosts()], options, status=None)
    assert "two runs gave the same" in run.stderr and "never fired" not in run.stderr
    assert (sum(line["sent"]["write"] for line in run.stats) >= 50) == survives


def test_an_inner_run_adds_rules_of_its_own(host):
    script = rping_between_hosts("--fault 'port down on host 2 after 10th send for 100ms'")
    run = host.run(["sh", "-c", script], ["--virtual", "--verify", "--seed", 1])
    assert "two runs gave the same" in run.stderr
    assert run.total("packets_dropped_by_fault") > 0


def test_the_peer_of_a_killed_process_is_disconnected(host):
    line = "rping -a 127.0.0.1"
    script = f"{line} -s & sleep 1; {line} -c & sleep 0.002; kill -KILL $!; wait"
    assert "server DISCONNECT EVENT" in host.run(["sh", "-c", script], ["--virtual"]).stderr


def test_retries_that_never_end_are_a_deadlock(host):
    options = ["--virtual", "--never-give-up", "--fault", "port down after 10th send"]
    host.run(["sh", "-c", STOCK["pingpong-events"]], options, status=67)


def test_sysfs_follows_the_virtual_clock(host):
    show = "cat /sys/class/infiniband/softrvt0/ports/1/state"
    run = host.run(["sh", "-c", f"{show}; sleep 100; {show}; sleep 100; {show}"],
                   ["--virtual", "--fault", "port down at 50s for 100s"])
    assert run.stdout.split()[1::2] == ["ACTIVE", "DOWN", "ACTIVE"]
