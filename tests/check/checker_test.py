"""--check, -v and `softrvt waits`, on programs with one mistake each and on their twins."""

import json
import pathlib
import re
import signal

import pytest

from tests.check.checking import WARNINGS, check, source_of, with_and_without_loss

# Some mistakes show only while the completion is held, and a loaded machine can be slow.
LONG_HOLD = ["--check-hold", 500_000]

# The case, its kind, and what the finding's stacks are of.
MISTAKES = [
    ("reuse-after-delivery", "send-buffer-modified", ["posted"]),
    ("reuse-unsignaled", "send-buffer-modified", ["posted"]),
    ("change-before-resend", "send-buffer-modified", ["posted"]),
    ("write-to-receive", "recv-buffer-modified", ["posted"]),
    ("write-to-read-target", "recv-buffer-modified", ["posted"]),
    ("deregister-in-flight", "mr-deregistered-in-use", ["posted", "deregistered"]),
    ("deregister-after-delivery", "mr-deregistered-in-use", ["posted", "deregistered"]),
    ("unmap-source", "memory-unmapped-while-registered", ["posted", "registered"]),
    ("unmap-after-delivery", "memory-unmapped-while-registered", ["posted", "registered"]),
    ("unmap-target", "memory-unmapped-while-registered", ["registered"]),
    ("stale-lkey", "stale-key", ["posted", "deregistered"]),
    ("stale-rkey", "stale-key", ["deregistered"]),
    ("invalidate-locally", "stale-key", ["invalidated"]),
    ("invalidate-remotely", "stale-key", ["connected"]),
    ("never-signal", "send-queue-never-signaled", ["posted", "refused"]),
    ("destroy-in-flight", "destroy-with-pending-sends", ["posted", "discarded"]),
    ("reset-after-delivery", "destroy-with-pending-sends", ["posted", "discarded"]),
    ("overrun-cq", "cq-overrun", ["posted"]),
    ("remap-source", "memory-unmapped-while-registered", ["posted", "registered"]),
    ("remap-target", "memory-unmapped-while-registered", ["registered"]),
    ("remap-after-delivery", "memory-unmapped-while-registered", ["posted", "registered"]),
    ("overflow-send-queue", "send-queue-overflow", ["posted", "overflowed"]),
    ("forward-read", "missing-fence", ["posted", "fetched"]),
    ("forward-atomic", "missing-fence", ["posted", "fetched"]),
    ("forward-inline", "missing-fence", ["posted", "fetched"]),
    ("forward-on-another-qp", "missing-fence", ["posted", "fetched"]),
    ("exceed-read-depth", "read-depth-exceeded", ["connected"]),
]


def hold_for(case):
    held = ("deregister-after-delivery", "reset-after-delivery", "overflow-send-queue")
    return LONG_HOLD if case in held else []


@with_and_without_loss
@pytest.mark.parametrize("case, kind, events", MISTAKES, ids=[case for case, *_ in MISTAKES])
def test_a_mistake_is_reported_once(host, case, kind, events, faults):
    severity, status = ("warning", 0) if kind in WARNINGS else ("error", 66)
    run, findings = check(host, ["lifetime", case, "faulty"], faults + hold_for(case), status)
    assert [(found["kind"], found["severity"]) for found in findings] == [(kind, severity)]
    assert run.stderr.count(f"softrvt: {severity}: {kind}: ") == 1

    found = findings[0]
    assert found["qpn"] > 0 and found["cure"] in run.stderr
    assert [stack["event"] for stack in found["stacks"]] == events
    for stack in found["stacks"]:
        assert stack["frames"][-1]["function"] == "main"
        assert not any("libsoftrvt" in frame["module"] for frame in stack["frames"])
    if "posted" in events:
        assert found["wr_id"] == 0xbad
        assert f"wr_id 0xbad, cq.id {found['cq.id']}, cid {found['cid']}" in run.stderr


@with_and_without_loss
@pytest.mark.parametrize("case", [case for case, *_ in MISTAKES] + ["share-buffers"])
def test_a_correct_program_is_silent(host, case, faults):
    run, findings = check(host, ["lifetime", case], faults)
    assert findings == []
    assert "error" not in run.stderr and "warning" not in run.stderr


def test_a_finding_names_the_byte_and_the_line(host):
    run, [found] = check(host, ["lifetime", "reuse-after-delivery", "faulty"], status=66)
    qpn, address = (int(word, 16) for word in run.stdout.split())
    assert (found["qpn"], found["address"], found["length"], found["cid"]) == (qpn, address, 1, 1)
    assert f"range [{address:#x}, {address + 1:#x})" in run.stderr

    [caller] = [frame for frame in found["stacks"][0]["frames"]
                if "ReuseAfterDelivery" in frame["function"]]
    assert "t.Deliver(kBad)" in source_of(caller)
    assert caller["location"] in run.stderr


@pytest.mark.parametrize("clock", [[], ["--virtual", "--seed", 1]], ids=["real", "virtual"])
@pytest.mark.parametrize("case, store", [
    ("reuse-after-delivery", "++t.source.bytes[5000]"),
    ("reuse-in-another-thread", "the guilty store"),
])
def test_a_second_run_names_the_store(host, case, store, clock):
    line = ["lifetime", case, "faulty"]
    run, [first] = check(host, line, clock, status=66)
    assert f"--check-watch {first['watch']}\n" in run.stderr
    run, [second, *_] = check(host, line, [*clock, "--check-watch", first["watch"]], status=66)
    if "cannot set a watchpoint" in run.stderr:
        pytest.skip("this kernel gives us no watchpoints")
    assert [stack["event"] for stack in second["stacks"]] == ["posted", "changed"]
    assert store in source_of(second["stacks"][1]["frames"][0]) and "watch" not in second


def test_a_watchpoint_accuses_nobody_in_a_correct_program(host):
    assert check(host, ["lifetime", "reuse-after-delivery"], ["--check-watch", "1:1+5000"])[1] == []


def test_reports_keep_the_keys_of_version_1(host):
    def keys(value):
        if isinstance(value, dict):
            return {key: keys(member) for key, member in value.items()}
        return keys(value[0]) if isinstance(value, list) else type(value)

    old = json.loads(pathlib.Path("tests/check/report_v1.jsonl").read_text())
    _, [new] = check(host, ["lifetime", "reuse-unsignaled", "faulty"], status=66)
    assert new["version"] == 1 and keys(old).items() <= keys(new).items()


@pytest.mark.parametrize("argument, byte", [("faulty", "X\n"), ("", "s\n")])
def test_a_resend_reads_the_buffer_again_unless_it_was_inline(host, argument, byte):
    assert host.run(["lifetime", "change-before-resend", argument]).stdout == byte


def test_a_reply_overtakes_the_completion_only_under_check(host):
    assert host.run(["lifetime", "race-reply"]).stdout == "in order\n"
    assert check(host, ["lifetime", "race-reply"], LONG_HOLD)[0].stdout == "overtaken\n"


def test_nothing_is_reported_without_check(host):
    assert host.run(["lifetime", "reuse-after-delivery", "faulty"]).stderr == ""


def test_suppress_silences_only_its_kind(host):
    line = ["lifetime", "reuse-after-delivery", "faulty"]
    others = ["--suppress", "stale-key", "--suppress", "cq-overrun"]
    assert check(host, line, others, status=66)[1]
    run, findings = check(host, line, others + ["--suppress", "send-buffer-modified"])
    assert (run.stderr, findings) == ("", [])


@pytest.mark.parametrize("options, message", [
    (["--check", "--suppress", "typo"], "expected one of send-buffer-modified, "),
    (["--suppress", "stale-key"], "--suppress needs --check"),
    (["--check-report", "out"], "--check-report needs --check"),
    (["--suppressions", "file"], "--suppressions needs --check"),
    (["--check", "--check-watch", "1:2"], "expected CQ:CID+OFFSET"),
])
def test_bad_options_are_refused(host, options, message):
    assert message in host.run(["true"], options, status=2).stderr


@pytest.mark.parametrize("ending, status", [("0", 66), ("3", 3), ("kill", -signal.SIGKILL)])
def test_a_finding_outlasts_any_ending(host, ending, status):
    assert len(check(host, ["lifetime", "then-end", ending], status=status)[1]) == 1


def test_a_finding_shows_while_the_program_hangs(host):
    run = host.start(["lifetime", "then-end", "hang"], ["--check"])
    run.wait_for_output("cure: ")
    assert run.status is None


@pytest.mark.parametrize("line", [
    ["lifetime", "then-fork"],
    ["sh", "-c", "lifetime then-end 3 2>/dev/null; true"],
], ids=["fork", "script"])
def test_a_childs_finding_fails_the_run(host, line):
    run, findings = check(host, line, status=66)
    assert len(findings) == 1 and "send-buffer-modified" in run.stderr


def test_a_process_with_no_launcher_reports_for_itself(host):
    script = 'eval "$(softrvt env --check)" && lifetime reuse-unsignaled faulty'
    run = host.execute(["sh", "-c", script])
    assert "error: send-buffer-modified" in run.stderr and "/lifetime+0x" in run.stderr


def test_stacks_have_offsets_when_addr2line_is_missing(host, prefix):
    path = f"PATH={prefix}/bin:{prefix.parent}/programs"
    run = host.execute(["env", path, "softrvt", "run", "--check", "--", "lifetime",
                        "reuse-unsignaled", "faulty"], status=66)
    assert "/lifetime+0x" in run.stderr


@pytest.mark.parametrize("line, explanation", [
    (["stale-rkey", "faulty"], r"rkey 0x\w+, for 12288 bytes .* names no registered memory"),
    (["never-signal", "faulty"], r"max_send_wr is 8, and no request in it is signaled"),
    (["exhaust-retries"], r"wr_id 0xbad.*PSN 0x0*1234.*\n.*wr_id 0xbad.*RETRY_EXC_ERR\n.*flushed"),
], ids=["key", "limit", "retries"])
def test_verbose_gives_the_cause_once(host, line, explanation):
    assert len(re.findall(explanation, host.run(["lifetime", *line], ["-v"]).stderr)) == 1
    assert host.run(["lifetime", *line]).stderr == ""


def test_waits_says_why_a_qp_is_stuck(host):
    stuck = host.start(["lifetime", "get-stuck"])
    stuck.wait_for_output("\n")
    qpn = int(stuck.stdout.split()[1], 16)
    answer = host.execute(["softrvt", "waits", stuck.popen.pid]).stdout
    assert re.search(rf"^pid \d+: QP 0x0*{qpn:x}.*RNR", answer, re.MULTILINE)


def test_waits_tells_an_idle_process_from_one_without_the_device(host):
    idle = host.start(["lifetime", "then-end", "hang"], ["--check"])
    idle.wait_for_output("cure: ")
    assert "no QP has unfinished" in host.execute(["softrvt", "waits", idle.popen.pid]).stdout
    plain = host.spawn(["sleep", 100])
    assert "have made a QP" in host.execute(["softrvt", "waits", plain.popen.pid], status=1).stderr
