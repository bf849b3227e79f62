"""softrvt run --fail-each."""

import re
import signal
import subprocess

import pytest

VIRTUAL = ["--virtual", "--seed", 1]


def fail_each(host, program, options=(), status=0):
    line = ["softrvt", "run", "--fail-each", *options, "--", *program]
    return host.execute(line, status=status).stderr


def outcomes(report):
    return re.findall(r"^softrvt: \[\d+/\d+\] (\w+) from .*?: (passed|crashed|hung|checker|not)",
                      report, re.MULTILINE)


def test_clean_error_exits_pass(host):
    report = fail_each(host, ["careless"])
    assert [call for call, _ in outcomes(report)] == [
        "ibv_open_device", "ibv_alloc_pd", "ibv_create_cq", "ibv_create_qp", "ibv_reg_mr",
        "ibv_reg_mr"]
    assert report.count("passed, with status 3") == 6 and "0 of 6 runs were bad" in report


@pytest.mark.parametrize("options", [["--timeout", "5s"], VIRTUAL], ids=["live", "virtual"])
def test_bad_runs_are_listed_and_can_be_repeated(host, options):
    report = fail_each(host, ["careless", "flawed"], options, status=1)
    assert [each for each in outcomes(report) if each[1] != "passed"] == [
        ("ibv_alloc_pd", "crashed"), ("ibv_create_cq", "hung"), ("ibv_reg_mr", "checker")]
    assert "3 of 6 runs were bad" in report
    assert re.search(r"crashed: careless died of signal 11 .*\n  ibv_alloc_pd failed with ENOMEM "
                     r"at:\n(    #\d.*\n)*    #\d main ", report)
    crash, _, overrun = re.findall(r"to repeat it:\n +(.*)", report)
    host.execute(["sh", "-c", "exec " + crash], status=-signal.SIGSEGV)
    assert "cq-overrun" in host.execute(["sh", "-c", overrun], status=3).stderr


@pytest.mark.parametrize("clock", [[], VIRTUAL], ids=["live", "virtual"])
@pytest.mark.parametrize("script", ["careless flawed; true", "careless flawed &"])
def test_a_crash_that_a_script_hides_is_found(host, clock, script):
    # The first run fails a call already, so the hang and the rest are not tried.
    report = fail_each(host, ["sh", "-c", script], [*clock, "--fault", "fail ibv_alloc_pd"], 1)
    assert "the run with no failing call was bad; crashed: careless died of signal 11" in report


def test_hosts_fail_one_at_a_time(host):
    script = "softrvt run --host 1 ibv_devinfo && softrvt run --host 2 ibv_devinfo"
    one, two = (outcomes(fail_each(host, line)) for line in (["ibv_devinfo"], ["sh", "-c", script]))
    assert two == one + one and {outcome for _, outcome in two} == {"passed"}


def test_errors_of_every_run_count_only_with_check(host):
    assert "do not count: cq-overrun" in fail_each(host, ["careless", "always-overrun"])
    report = fail_each(host, ["careless", "always-overrun"], ["--check"], status=1)
    assert "checker error: cq-overrun" in report and not outcomes(report)


def test_a_call_that_is_not_made_again_is_no_pass(host):
    report = fail_each(host, ["sh", "-c", "! mkdir once || careless"])
    assert "6 did not reach their call" in report and "passed" not in report


@pytest.mark.parametrize("program, complaint, status", [
    (["true"], "made no call", 1), (["false"], "must succeed", 1), (["absent"], "cannot run", 127)])
def test_a_program_that_cannot_be_tested(host, program, complaint, status):
    assert complaint in fail_each(host, program, status=status)


@pytest.mark.parametrize("options", [["--seeds", "1..2"], ["--trace", "trace"]], ids=str)
def test_options_that_make_no_sense_are_refused(host, options):
    assert "--fail-each excludes" in fail_each(host, ["careless"], options, status=2)


def test_an_interruption_reports_so_far_and_leaves_no_process(host):
    process = host.spawn(["softrvt", "run", "--fail-each", "--timeout", "100s", "--",
                          "careless", "flawed"])
    process.wait_for_output("[2/6]")
    process.signal(signal.SIGINT)
    assert "interrupted: 1 of 2 runs were bad" in process.finish(1).stderr
    assert subprocess.run(["pgrep", "--session", str(process.popen.pid)]).returncode == 1


def test_rping_with_its_server(host):
    script = "rping -s -a 127.0.0.1 -C 1 & sleep 1; rping -c -a 127.0.0.1 -C 1 && wait $!"
    calls = outcomes(fail_each(host, ["sh", "-c", script], VIRTUAL, status=None))
    assert {"rdma_listen", "rdma_connect", "rdma_accept", "ibv_post_send"} <= dict(calls).keys()
    assert "not" not in {outcome for _, outcome in calls}
