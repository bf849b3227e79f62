"""Each example does what its comments say, before its fix and after it."""

import collections
import json
import pathlib
import re
import shlex

import pytest

DROP_ACK = ["--fault", "drop 1st ack"]
ROUGH_NETWORK = ["--loss", "3%", "--dup", "1%", "--reorder", "2%"]


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def waits_for_send(run):
    return int(re.search(r"reply_waits_for_send (\d+)", run.stdout)[1])


@pytest.mark.parametrize("fix, secrets, waits", [([], 1, 0), (["--fixed"], 0, 1)], ids=str)
def test_rpc_resends_the_pages_new_bytes_unless_it_waits(host, fix, secrets, waits):
    run = host.run(["rpc_send_wait", *fix], ["--virtual", *DROP_ACK, "--pcap", "out.pcap"])
    capture = (host.directory / "out.pcap").read_bytes()
    assert capture.count(b"SECRET") == secrets
    assert capture.count(b"public: ") + secrets == 2
    assert waits_for_send(run) == waits


@pytest.mark.parametrize("options", [[], DROP_ACK, ["--virtual"]], ids=str)
def test_rpc_bug_is_found_with_and_without_loss(host, options):
    options = ["--check", "--check-hold", 300_000, *options]
    run = host.run(["rpc_send_wait"], options, status=66)
    assert "send-buffer-modified" in run.stderr and "Client::SendCall" in run.stderr
    assert "softrvt: error" not in host.run(["rpc_send_wait", "--fixed"], options).stderr


def test_rpc_seldom_waits_without_loss(host):
    assert waits_for_send(host.run(["rpc_send_wait", "--fixed", "--calls", 1000])) <= 10


def test_rpc_without_a_payload_never_waits(host):
    run = host.run(["rpc_send_wait", "--fixed", "--no-payload", "--calls", 50],
                   ["--check", *DROP_ACK])
    assert run.stdout == "calls 50, reply_waits_for_send 0\n"


def test_rpc_timeout_ends_the_wait_by_a_flush(host):
    run = host.run(["rpc_send_wait", "--fixed", "--timeout-ms", 150],
                   ["--check", "--fault", "drop every ack"], status=1)
    assert run.stdout.splitlines() == ["RPC timed out: disconnecting",
                                       "Send ended: Work Request Flushed Error",
                                       "calls 0, reply_waits_for_send 1"]
    assert "softrvt: error" not in run.stderr


def test_reply_is_spoilt_by_pull_up_and_leaks_mappings(host):
    run = host.run(["reply_chunks"], status=1)
    assert re.findall(r"^(\S.*)\n(?: .*\n)*? .*WRONG", run.stdout, re.M) == ["pull-up"]
    assert run.stdout.endswith("mapping SGE 4 failed: Bad address\nmappings leaked: 4\n")


@pytest.mark.parametrize("faults", [[], [*ROUGH_NETWORK, "--seed", 3]], ids=str)
def test_reply_is_rebuilt_exactly(host, faults):
    run = host.run(["reply_chunks", "--fixed"], ["--check", *faults])
    assert run.stdout.count("are exact") == 6 and "pulling up" in run.stdout
    assert re.findall(r"WRITEs: (\d)", run.stdout) == ["0", "0", "1", "3", "4", "2"]
    assert run.stdout.endswith("mapping SGE 4 failed: Bad address\nmappings leaked: 0\n")
    assert run.total("tid_writes") == 2


def test_reply_does_not_overtake_its_last_tid_packet(host):
    run = host.run(["reply_chunks", "--fixed"],
                   ["--fault", "hold every last tid-write-data for 10ms"])
    assert run.total("packets_delayed_by_fault") >= 2 and "WRONG" not in run.stdout


def test_pointers_do_not_tell_requests_apart(host):
    posts = re.findall(r"post send +(\S+)", host.run(["completion_ids"]).stdout)
    assert len(posts) == 4 and len(set(posts)) == 1


def test_completion_ids_match_the_trace(host):
    log = host.run(["completion_ids", "--fixed"], ["--trace", "out.trace"]).stdout
    logged = {event: [(int(cq), int(cid))
                      for cq, cid in re.findall(rf"{event} \w+ +cq.id=(\d) cid=(\d)", log)]
              for event in ("post", "done")}
    assert len(set(logged["post"])) == 7 and logged["done"] == logged["post"]
    assert log.endswith("cq.id=1 cid=4 status=Work Request Flushed Error\n")

    traced = collections.defaultdict(list)
    for record in records(host.directory / "out.trace"):
        if "cid" in record:
            traced[record["event"]].append((record["cq.id"], record["cid"]))
    assert traced["post"] == traced["poll"] == logged["post"]
    assert set(traced["send"]) == {(1, 1), (1, 2), (1, 3), (1, 4)}

    followed = host.execute(["softrvt", "trace", "out.trace", "--cid", "1:4"]).stdout
    assert "WR_FLUSH_ERR" in followed and "SUCCESS" not in followed


def test_shutdown_hangs_without_the_count(host):
    run = host.run(["signaled_sends"], status=1)
    assert run.stdout.splitlines()[1] == "  HANG: 2 ring entries will never complete"


def test_shutdown_is_clean_with_the_count(host):
    run = host.run(["signaled_sends", "--fixed"], ["--check"])
    assert run.stderr == ""
    assert [line.strip() for line in run.stdout.splitlines() if line[0] == " "] == [
        "shut down: completions 3, flushed 0, signaled sends 0, ring entries 2",
        "shut down: completions 8, flushed 8, signaled sends 0, ring entries 2",
        "the post failed at request 5 of 10: signaled sends 3 -> 2",
        "shut down: completions 2, flushed 0, signaled sends 0, ring entries 0",
    ]


def test_the_tutorial_shows_what_its_commands_print(host):
    text = pathlib.Path("docs/tutorial.md").read_text().replace("bazel-bin/examples/", "")
    steps = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", text, re.M)
    assert len(steps) >= 8
    for command, shown in steps:
        printed = host.execute(["sh", "-c", f"({command}) 2>&1"], status=None).stdout
        varying = r"0x\w+|(?<=pid\\ )\d+|(?<=\.cc:)\d+|(?<=\.h:)\d+"
        pattern = re.sub(varying, r"\\w+", re.escape(shown))
        assert re.fullmatch(pattern, printed), f"{shlex.quote(command)} printed:\n{printed}"
