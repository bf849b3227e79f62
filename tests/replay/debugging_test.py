"""--pause-at, and gdb on a job in virtual time."""

import re
import shlex
import signal

import pytest

from tests.replay.jobs import pair


def pause(host, script, time, options=()):
    job = host.start(["sh", "-c", script], ["--virtual", "--seed", 1, "--pause-at", time, *options])
    job.wait_for_output("kill -CONT")
    return job


# ib_write_lat spins on memory between its ibv_modify_qp and its ibv_destroy_qp.
@pytest.mark.parametrize("program, verb", [
    ("ibv_rc_pingpong -g 0", "ibv_destroy_qp"), ("ib_write_lat -F", "ibv_destroy_qp"),
    ("ib_write_lat -F", "ibv_modify_qp")])
def test_stepping_and_continuing_do_not_change_the_run(new_host, program, verb):
    host = new_host()  # in a namespace of the harness, gdb would have no right to attach
    script = pair(f"{program} -n 20 -p {host.free_port()}")
    undisturbed = host.run(["sh", "-c", script],
                           ["--virtual", "--seed", 1, "--loss", "5%", "--trace", "first"])
    job = pause(host, script, "1s", ["--loss", "5%", "--trace", "second"])
    attach = shlex.split(re.search(f"(gdb .*)# {program.split()[0]}", job.stderr)[1])
    steps = [f"break {verb}", "echo attached\\n", "continue", "backtrace", "stepi 200",
             "finish", "shell sleep 0.3", "delete", "continue"]
    gdb = host.spawn([*attach, "-batch", "-nx", *(f"--eval-command={step}" for step in steps)])
    gdb.wait_for_output("attached")
    job.signal(signal.SIGCONT)
    assert job.finish().stdout == undisturbed.stdout
    assert (host.directory / "first").read_bytes() == (host.directory / "second").read_bytes()
    assert re.search(f"#0 .*{verb}", gdb.finish().stdout)
    assert "exited normally" in gdb.stdout


def test_a_job_that_deadlocks_sooner_pauses_there(host):
    job = pause(host, "mkfifo fifo; sleep 5; cat fifo", "1000s")
    assert "paused at 5.0" in job.stderr
    job.signal(signal.SIGCONT)
    job.finish(status=67)


def test_a_paused_job_can_be_interrupted(host):
    job = pause(host, "exec sleep 100", "1s")
    job.signal(signal.SIGTERM)
    job.finish(status=-signal.SIGTERM)


@pytest.mark.parametrize("tool, words", [
    (["gdb", "-batch", "-nx", "-ex", "run"], "--pause-at 0s"),
    (["valgrind", "-q"], "cannot run under --virtual: valgrind")], ids=str)
def test_a_tool_that_cannot_work_inside_the_job_is_told_so(host, tool, words):
    run = host.run([*tool, "/bin/true"], ["--virtual"], status=None)
    assert run.status != 0 and words in run.stderr
