"""What --virtual controls, and what it says of the rest. cases.cc holds the programs."""

import os
import pathlib
import signal
import socket
import subprocess
import time
import uuid

import pytest

from tests.harness.host import namespaces_work

DIFFERS, DEADLOCK, TIMEOUT = 68, 67, 124
SAME = "softrvt: --verify: two runs gave the same output, exit status and trace\n"
with_namespaces = pytest.mark.skipif(not namespaces_work(), reason="namespaces are forbidden")


def run(host, argv, options=(), seed=1, status=0, **spawn):
    line = ["softrvt", "run", "--virtual", "--seed", seed, *options, "--", *argv]
    return host.execute(line, status, **spawn)


def shell(script):
    return ["sh", "-c", script]


@pytest.mark.parametrize("case", ["clocks", "timers", "signals", "processes", "streams", "spin",
                                  "randomness", "interleaving", "terminal", "stops"])
def test_it_behaves_and_repeats(host, case):
    assert run(host, ["cases", case], ["--verify"]).stderr.endswith(SAME)


def test_a_thread_that_polls_under_a_lock_lets_time_pass(host):
    run(host, ["cases", "poll-under-lock"])


def test_each_source_of_randomness_follows_the_seed(host):
    one, other = (run(host, ["cases", "randomness"], seed=seed).stdout.split() for seed in (1, 2))
    assert len(one) == 7 and not set(one) & set(other)


def test_each_seed_interleaves_threads_in_its_own_way(host):
    assert len({run(host, ["cases", "interleaving"], seed=seed).stdout for seed in range(5)}) == 5


def test_seeds_interleave_processes(host):
    script = shell("for name in a b c; do /bin/echo $name & done; wait")
    assert len({run(host, script, seed=seed).stdout for seed in range(8)}) > 2


def test_a_sweep_finds_a_race_just_after_an_unlock(host):
    host.execute("softrvt run --virtual --seeds 1..50 -- cases stale-after-unlock".split(), 1)


def test_proc_has_the_jobs_uptime_and_uuids(host):
    script = shell("sleep 2.5; cat /proc/uptime /proc/sys/kernel/random/uuid")
    one, other = (run(host, script, ["--verify"], seed).stdout.split() for seed in (1, 2))
    assert one[0] == other[0] == "1002.50"
    assert one[2] != other[2] and uuid.UUID(one[2]).version == 4


def test_a_shell_sleeps_for_a_year(host):
    script = "a=$(date +%s); sleep 365d | cat; echo $(($(date +%s) - a))"
    assert run(host, shell(script)).stdout == f"{365 * 24 * 3600}\n"


@pytest.mark.parametrize("options", [[], ["--timeout", "100s"]], ids=str)
def test_a_deadlock_names_each_thread(host, options):
    process = run(host, ["cases", "deadlock"], options, status=DEADLOCK)
    assert process.stdout == "unflushed"
    assert "deadlock after 1.0" in process.stderr and process.stderr.count("waits in futex") == 2


def test_a_timeout_is_virtual(host):
    run(host, ["sleep", 3599], ["--timeout", "1h"])
    process = run(host, ["sleep", 3601], ["--timeout", "60min"], status=TIMEOUT)
    assert "waits in clock_nanosleep, until 3601.0" in process.stderr


@pytest.mark.parametrize("option", ["--isolate", "--verify", "--timeout=1s"])
def test_an_inner_run_refuses_what_concerns_the_whole_job(host, option):
    assert "`run --virtual`" in run(host, ["softrvt", "run", option, "true"], status=2).stderr


def test_it_ends_as_the_program_does(host):
    run(host, shell("exit 3"), status=3)
    run(host, shell("kill -USR1 $$"), status=-signal.SIGUSR1)
    run(host, ["no-such-program"], status=127)


@pytest.mark.parametrize("case", ["timers", "processes", "spin"])
def test_address_sanitizer_runs(host, case):
    assert run(host, ["cases_address", case], ["--verify"]).stderr.endswith(SAME)


def test_leak_sanitizer_can_stop_the_threads(host):
    assert "10 byte(s) leaked" in run(host, ["cases_address", "leak"], status=1).stderr


def test_verify_shows_the_first_difference(host):
    script = shell("echo same; echo >>count; wc -l <count")
    process = run(host, script, ["--verify"], status=DIFFERS)
    assert "standard output, line 2:\n    first:  1\n    second: 2" in process.stderr


@pytest.mark.parametrize("argv, words", [
    (["cases", "io-uring"], "io_uring_setup"),
    (["cases", "counting-spin"], "a spin that counts"),
    (shell("/sbin/ldconfig -V; /sbin/ldconfig -V"), "/sbin/ldconfig is static")], ids=str)
def test_what_it_cannot_control_is_named_once(host, argv, words):
    assert run(host, argv).stderr.count(words) == 1


def test_a_connection_to_the_outside_is_named(host):
    path = host.directory / "outside"
    client = f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        path.chmod(0o777)
        process = run(host, ["/usr/bin/python3", "-c", client])
    assert process.stderr.count(f"{path}, which is outside the job") == 1


def test_input_from_outside_is_no_deadlock(host):
    line = ["softrvt", "run", "--virtual", "--timeout", "1s", "--", *shell("echo ready; cat")]
    job = host.spawn(line, stdin=subprocess.PIPE)
    job.wait_for_output("ready")
    time.sleep(0.3)
    job.popen.communicate(b"late\n")
    assert job.finish().stdout == "ready\nlate\n"


def without_namespaces(command):
    script = ("echo 0 >/proc/sys/user/max_user_namespaces; "
              f"exec setpriv --bounding-set=-all {command}")
    return ["unshare", "--map-root-user", "sh", "-ec", script]


@with_namespaces
def test_without_namespaces_it_runs_and_says_what_may_differ(host):
    line = without_namespaces("softrvt run --virtual --seeds 1..3 -j 2 --verify -- cases clocks")
    process = host.execute(line)
    assert process.stderr.count("may differ between runs of one seed") == 1
    assert "one at a time" in process.stderr and "seeds 1..3 passed" in process.stderr


def processes_in(directory):
    def is_there(process):
        try:
            return os.readlink(process / "cwd") == str(directory)
        except OSError:
            return False
    return [each for each in pathlib.Path("/proc").glob("[0-9]*") if is_there(each)]


@with_namespaces
@pytest.mark.parametrize("wrap", [shell, without_namespaces])
def test_a_killed_launcher_leaves_no_process(host, wrap):
    command = "softrvt run --virtual -- sh -c 'sleep 9999 & echo ready; cat'"
    job = host.spawn(wrap(command if wrap is without_namespaces else "exec " + command),
                     stdin=subprocess.PIPE)
    job.wait_for_output("ready")
    assert len(processes_in(host.directory)) > 2
    job.signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while processes_in(host.directory):
        assert time.monotonic() < deadline
        time.sleep(0.05)
