"""--check on programs with one mistake about an object or an event, and on their twins."""

import json

import pytest

from tests.check.checking import WARNINGS, check, source_of, with_and_without_loss

VIRTUAL = ["--virtual", "--seed", 1]
USED = ["used", "destroyed", "created"]

# The case, its kind, the start of its message, and what the finding's stacks are of.
MISTAKES = [
    ("post-to-qp", "use-after-destroy", "a QP was used", USED),
    ("build-on-qp", "use-after-destroy", "a QP was used", USED),
    ("poll-in-another-thread", "use-after-destroy", "a CQ was used", USED),
    ("start-polling", "use-after-destroy", "a CQ was used", USED),
    ("create-qp-on-cq", "use-after-destroy", "a CQ was used", USED),
    ("register-in-pd", "use-after-destroy", "a PD was used", USED),
    ("query-srq", "use-after-destroy", "an SRQ was used", USED),
    ("send-to-ah", "use-after-destroy", "an address handle was used", USED),
    ("build-to-ah", "use-after-destroy", "an address handle was used", USED),
    ("deregister-twice", "use-after-destroy", "an MR was destroyed twice", USED),
    ("deregister-twice-after-many", "use-after-destroy", "an MR was destroyed twice", USED),
    ("deallocate-window-twice", "use-after-destroy", "a memory window was destroyed twice", USED),
    ("read-lkey", "use-after-destroy", "a request used a key", ["posted", *USED[1:]]),
    ("read-rkey", "use-after-destroy", "the peer used a key", USED[1:]),
    ("get-cq-event", "use-after-destroy", "a completion channel was used", USED[:2]),
    ("create-cq-on-channel", "use-after-destroy", "a completion channel was used", USED[:2]),
    ("destroy-cm-channel-twice", "use-after-destroy", "an rdma_cm event channel was de", USED[:2]),
    ("resolve-with-id", "use-after-destroy", "an rdma_cm identifier was used", USED[:2]),
    ("destroy-id-twice", "use-after-destroy", "an rdma_cm identifier was used", USED[:2]),
    ("sleep-in-read", "missed-wakeup", "a completion reached CQ", ["armed", "slept"]),
    ("sleep-in-poll", "missed-wakeup", "a completion reached CQ", ["armed", "slept"]),
    ("connect-without-gid", "not-portable", "a path has no GID", ["connected"]),
    ("close-with-objects", "leak", "a CQ was still alive when its device was closed, as were 2",
     ["created", "closed"]),
]

HANGS = [
    ("keep-cq-event", "ibv_destroy_cq waits for ibv_ack_cq_events of 1 event", 3),
    ("keep-async-event", "ibv_destroy_qp waits for ibv_ack_async_event of 1 event", 3),
    ("keep-cm-event", "rdma_destroy_id waits for rdma_ack_cm_event", 1),
]


@pytest.mark.parametrize("case, kind, message, events", MISTAKES, ids=[c for c, *_ in MISTAKES])
def test_a_mistake_is_reported(host, case, kind, message, events):
    # On a loaded machine the sender of a message that is to race can be late.
    options = ["--check-hold", 20_000] if kind == "missed-wakeup" else []
    _, findings = check(host, ["objects", case, "faulty"], options, 0 if kind in WARNINGS else 66)
    assert len(findings) == (2 if case == "connect-without-gid" else 1)  # one for each end
    for found in findings:
        assert found["kind"] == kind and found["message"].startswith(message)
        assert [stack["event"] for stack in found["stacks"]] == events
        for stack in found["stacks"]:
            assert "libsoftrvt" not in stack["frames"][0]["module"]
            assert any("objects.cc" in frame.get("location", "") for frame in stack["frames"])


@with_and_without_loss
@pytest.mark.parametrize("case", [case for case, *_ in MISTAKES + HANGS])
def test_a_correct_program_is_silent(host, case, faults):
    assert check(host, ["objects", case], faults)[1] == []


def test_the_printed_suppression_works_for_a_lambda(host):
    line = ["objects", "register-in-pd", "faulty"]
    _, [found] = check(host, line, status=66)
    assert found["suppression"] != "use-after-destroy:operator()"
    (host.directory / "my.supp").write_text(found["suppression"])
    assert check(host, line, ["--suppressions", "my.supp"])[1] == []


def test_what_is_used_after_its_device_was_closed_is_reported(host):
    _, findings = check(host, ["objects", "go-on-after-closing"], status=66)
    uses = [found for found in findings if found["kind"] == "use-after-destroy"]
    assert [found["message"] for found in uses] == [
        "a CQ was used after its device was closed", "a QP was used after its device was closed",
        "a QP was destroyed after its device was closed",
        "a PD was destroyed after its device was closed",
        *["a device was used after it was closed"] * 2, "a device was closed twice"]
    for found in uses:
        assert [stack["event"] for stack in found["stacks"]][:2] == ["used", "closed"]


def test_each_stack_shows_its_own_call(host):
    _, [found] = check(host, ["objects", "query-srq", "faulty"], status=66)
    for stack, call in zip(found["stacks"], ["ibv_query_srq", "ibv_destroy_srq", "ibv_create_srq"]):
        assert call in source_of(next(frame for frame in stack["frames"] if "location" in frame))


@pytest.mark.parametrize("case, message, stacks", HANGS, ids=[case for case, *_ in HANGS])
def test_a_blocked_destroy_is_reported_while_it_hangs(host, case, message, stacks):
    report = host.directory / "report.jsonl"
    checked = host.start(["objects", case, "faulty"], ["--check", "--check-report", report])
    plain = host.start(["objects", case, "faulty"])
    plain.wait_for_output("destroying")
    ask = ["softrvt", "waits", plain.popen.pid]
    plain.wait_until(lambda: message in host.execute(ask, status=None).stdout, "the answer")

    checked.wait_until(lambda: report.exists() and report.read_text().endswith("\n"), "a finding")
    found = json.loads(report.read_text())
    assert (found["kind"], found["message"]) == ("unacknowledged-events", message)
    events = [stack["event"] for stack in found["stacks"]]
    assert events == ["blocked", "notified", "created"][:stacks] and checked.status is None


@pytest.mark.parametrize("case, message, _", HANGS, ids=[case for case, *_ in HANGS])
def test_a_deadlock_in_virtual_time_names_the_blocked_destroy(host, case, message, _):
    assert message in host.run(["objects", case, "faulty"], VIRTUAL, status=67).stderr


@pytest.mark.parametrize("case", [case for case, *_ in HANGS])
def test_the_reader_of_an_event_may_use_its_object_while_a_destroy_waits(host, case):
    host.run(["objects", case], env={"MALLOC_PERTURB_": "165"})


def test_the_wakeup_is_missed_only_because_the_race_is_forced(host):
    line = ["objects", "sleep-in-read", "faulty"]
    assert check(host, line, [*VIRTUAL, "--check-hold", 0])[1] == []
    assert len(check(host, line, VIRTUAL, status=66)[1]) == 1


def test_a_program_need_not_poll_at_once_after_arming(host):
    assert check(host, ["objects", "arm-and-do-other-things"], VIRTUAL)[1] == []


def test_a_path_mtu_above_the_ports_is_not_portable(two_hosts):
    host = two_hosts(1500)[0]
    options = ["--addr", host.address]
    _, findings = check(host, ["objects", "exceed-active-mtu", "faulty"], options)
    assert {found["kind"] for found in findings} == {"not-portable"}
    assert "path_mtu is 4096" in findings[0]["message"]
    assert check(host, ["objects", "exceed-active-mtu"], options)[1] == []


@pytest.mark.parametrize("options, poisoned", [
    (["--check"], True), (["--check", "--no-poison"], False), ([], False)], ids=str)
def test_what_a_failed_completion_leaves_undefined_is_garbage(host, options, poisoned):
    receive, send = ("0 0xdeadbeef", "1 0xdeadbeef") if poisoned else ("1 0", "0 0")
    assert host.run(["objects", "print-failures"], options).stdout.splitlines() == [
        f"receive: {receive}", f"send: {send}", f"send: {send}"]
