"""softrvt run --virtual."""

import json

import pytest

DEADLOCK = 67
FAULTS = ["--loss", "2%", "--dup", "2%", "--reorder", "2%", "--corrupt", "2%"]
BLOCKING = ["read", "poll", "ppoll", "epoll"]


def run(host, case, manner, options=(), seed=1, status=0):
    """Returns the process and its trace."""
    options = ["--virtual", "--seed", seed, "--trace", "trace", *options]
    process = host.run(["both_ends", case, manner], options, status)
    return process, (host.directory / "trace").read_bytes()


def events(trace):
    return [json.loads(line) for line in trace.splitlines()[1:]]


def ends_just_after(trace, nanoseconds):
    """The program's own calls take a little time too."""
    return 0 <= events(trace)[-1]["t"] - nanoseconds < 10**6


@pytest.mark.parametrize("manner", ["spin"] + BLOCKING)
def test_a_seed_replays_exactly(host, manner):
    first, first_trace = run(host, "transfer", manner, FAULTS)
    again, again_trace = run(host, "transfer", manner, FAULTS)
    other, other_trace = run(host, "transfer", manner, FAULTS, seed=2)
    assert first_trace == again_trace != other_trace
    assert first.stdout == again.stdout != other.stdout  # a QPN and a key
    for key in ("retransmits", "tid_write_segments", "packets_corrupted_by_fault"):
        assert first.total(key) > 0


def test_closing_with_live_objects_does_not_follow_the_heap(host):
    traces = {run(host, "close", padding)[1] for padding in (0, 48, 1000)}
    assert len(traces) == 1


def test_addresses_are_regions_and_psns_count_from_the_first(host):
    records = events(run(host, "transfer", "spin")[1])
    assert next(each for each in records if each["event"] == "send")["psn"] == 0
    refused = [each for each in records if each["event"] == "post"][-1]
    assert (refused["remote"]["mr"], refused["remote"]["offset"]) == (2, 1)


@pytest.mark.parametrize("manner", ["spin"] + BLOCKING)
def test_twenty_hours_of_retries_take_no_real_time(host, manner):
    trace = run(host, "time-out", manner)[1]
    assert ends_just_after(trace, 8 * (4096 << 31))
    assert trace == run(host, "time-out", manner)[1]  # although the error's text names a PSN


@pytest.mark.parametrize("manner", ["poll", "ppoll", "epoll"])
def test_the_timeout_of_a_wait_is_virtual(host, manner):
    assert ends_just_after(run(host, "wait-an-hour", manner)[1], 3600 * 10**9)


@pytest.mark.parametrize("manner", ["spin"] + BLOCKING)
def test_a_wait_for_nothing_is_a_deadlock(host, manner):
    process, trace = run(host, "no-sender", manner, status=DEADLOCK)
    assert "deadlock" in process.stderr
    assert ("polls in ibv_poll_cq" if manner == "spin" else f"waits in {manner}") in process.stderr
    assert events(trace)[-1]["event"] == "post"


def test_an_endless_loop_of_timed_waits_is_a_deadlock(host):
    run(host, "hour-after-hour", "poll", status=DEADLOCK)


def test_endless_rnr_retries_are_a_deadlock(host):
    process = host.run(["both_ends", "no-receiver", "read"], ["--virtual"], DEADLOCK)
    assert "RNR" in process.stderr


@pytest.mark.parametrize("manner", ["spin", "read", "epoll"])
def test_a_wait_that_another_thread_ends_is_no_deadlock(host, manner):
    run(host, "thread", manner)


def test_a_forked_child_has_other_qpns(host):
    assert len(set(run(host, "fork", "spin")[0].stdout.splitlines())) == 2


def test_under_env_each_program_is_a_job_of_its_own(host):
    script = 'eval "$(softrvt env --virtual --seed 1 --loss 2%)"; both_ends transfer read'
    outputs = {host.execute(["sh", "-c", script]).stdout for _ in range(2)}
    assert outputs == {run(host, "transfer", "read", ["--loss", "2%"])[0].stdout}


def test_it_excludes_a_real_network(host):
    line = ["softrvt", "run", "--virtual", "--addr", "127.0.0.1", "true"]
    assert "--virtual" in host.execute(line, status=2).stderr
