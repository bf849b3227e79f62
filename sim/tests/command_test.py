"""`softrvt sim` and `softrvt explore`, as a user meets them."""

import json
import os
import pty
import re
import shlex
import subprocess

import pytest

SOFTRVT = os.path.abspath("cli/softrvt")


@pytest.fixture
def softrvt(tmp_path):
    def run(*words, status=0):
        done = subprocess.run([SOFTRVT, *words], cwd=tmp_path, capture_output=True, text=True,
                              timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr
    return run


def test_a_run_reports_its_recovery(softrvt):
    report = json.loads(softrvt("sim", "tid-write", "--json", "--fault", "drop 99th ack",
                                "--fault", "drop the last TID DATA packet"))
    assert report["version"] == 1 and report["passed"]
    assert report["completions"]["succeeded"] == 2
    assert (report["tid_resyncs"], report["retransmits"], report["faults"]) == (1, 1, 1)
    assert report["unfired_rules"] == ["drop 99th ack"]
    assert report["goodput_bits_per_second"] == 4096 * 8 * 10**9 // report["virtual_time_ns"]


def test_recovery_can_be_chosen(softrvt):
    def microseconds(*options):
        output = softrvt("sim", "write", "--json", "--fault", "drop last write", *options)
        return json.loads(output)["virtual_time_ns"] / 1000

    assert microseconds() == microseconds("--recovery", "classic") > 60_000
    assert microseconds("--recovery", "Adaptive") < 2000
    assert 'recovery = "adaptive"' in softrvt("sim", "write", "--recovery", "adaptive", "--print")


def test_a_failure_shows_in_the_ladder(softrvt):
    softrvt("sim", "write", "--fault", "port down after 1st write for 1ms on host a",
            "--trace", "t")
    ladder = softrvt("trace", "t")
    rule = "port down after 1st write for 1ms on host a"
    assert ladder.index(rule) < ladder.index("end of " + rule)
    assert "port-down" in ladder  # on the packets that it cost


def test_every_listed_name_is_accepted(softrvt):
    names = [line.split()[0] for line in softrvt("sim", "--list").splitlines()]
    assert names[0] == "random" and "tid-write" in names
    for name in names:
        assert softrvt("sim", name, "--print").startswith("version = 1\n")
    mutants = softrvt("sim", "--list-mutants").splitlines()
    assert "early-mr-release" in mutants and len(mutants) >= 15
    for mutant in mutants:
        softrvt("sim", "--mutant", mutant, "--print")


@pytest.mark.parametrize("search", [["sim", "--seeds", "1..2000"], ["explore", "tid-write"]])
def test_a_failure_comes_with_the_command_that_replays_it(softrvt, tmp_path, search):
    output = softrvt(*search, "--mutant", "early-mr-release", status=1)
    command = shlex.split(output.splitlines()[-1])
    assert command[:2] == ["softrvt", "sim"]
    assert "without an MR reference" in softrvt(*command[1:], "--trace", "t.jsonl", status=1)
    assert "without an MR reference" in softrvt("trace", "t.jsonl")
    assert sorted(os.listdir(tmp_path)) == [command[2], "t.jsonl"]
    softrvt("sim", command[2])


def test_a_seed_gives_the_same_trace_and_capture(softrvt, tmp_path):
    def record(seed, *options):
        softrvt("sim", "--seed", seed, "--trace", "t", "--pcap", "p", *options)
        return (tmp_path / "t").read_bytes(), (tmp_path / "p").read_bytes()

    assert record("7") == record("7", "--jobs", "3") != record("8")


def test_shards_add_up_to_the_sweep(softrvt):
    def packets(*options):
        return json.loads(softrvt("sim", "--seeds", "1..50", "--json", *options))["packets_sent"]

    assert sum(packets("--shard", f"{part}/3") for part in (1, 2, 3)) == packets()


def test_a_sweep_says_which_paths_it_reached(softrvt):
    output = softrvt("sim", "send", "--seeds", "1..100", "--loss", "10%")
    assert re.search(r"ack-timeout +\d+\n", output) and re.search(r"tid-resync +never\n", output)


def test_a_terminal_shows_progress():
    terminal, stderr = pty.openpty()
    with subprocess.Popen([SOFTRVT, "sim", "--seeds", "1..200000", "-j1"], stderr=stderr) as sweep:
        os.close(stderr)
        drawn = os.read(terminal, 1000).decode()
        sweep.terminate()
    assert re.search(r"\[[#.]{30}\] \d+/200000", drawn)


@pytest.mark.parametrize("words, message", [
    (["sim", "nonesuch"], "'nonesuch' is no built-in scenario"),
    (["sim", "."], "Is a directory"),
    (["sim", "--seeds", "9..1"], "a range such as"),
    (["sim", "--seeds", "1..9", "--shard", "0/2"], "counted from 1"),
    (["sim", "--seeds", "1..9", "--trace", "t"], "for one seed"),
    (["sim", "--shard", "1/2"], "need --seeds"),
    (["sim", "--mutant", "nonesuch"], "--list-mutants"),
    (["sim", "--fault", "lose it"], "expected drop"),
    (["sim", "send", "--fault", "drop 1st ack from z"], "the name of a host (a, b)"),
    (["sim", "--fault", "change gid"], "need `softrvt run`"),
    (["sim", "--recovery", "quick"], "classic or adaptive"),
    (["sim", "--trace", "no/such/folder"], "cannot write no/such/folder"),
    (["explore"], "SCENARIO"),
])
def test_bad_input_exits_2(softrvt, words, message):
    assert message in softrvt(*words, status=2)
