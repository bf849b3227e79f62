"""`fail` rules for calls and completions."""

import pathlib
import re

import pytest

VIRTUAL = ["--virtual", "--seed", 1]
both_clocks = pytest.mark.parametrize("clock", [[], VIRTUAL], ids=["live", "virtual"])


def run_case(host, name, options):
    process = host.run(["failing_cases", f"--gtest_filter={name}"], options)
    assert "[  PASSED  ] 1 test" in process.stdout
    assert "never fired" not in process.stderr
    return process


@both_clocks
def test_every_call_can_fail(host, clock):
    source = pathlib.Path(__file__).with_name("cases.cc").read_text()
    calls = re.findall(r'(?:TWICE\(|Twice\(")((?:ibv|rdma)_\w+)', source)
    rules = [word for call in calls for word in ("--fault", f"fail 1st {call} with EXDEV")]
    process = run_case(host, "EveryCall.*", clock + rules)
    assert process.stats[0]["failures"]["fail-call"] == len(calls) > 40


@both_clocks
@pytest.mark.parametrize("name, rule, shown", [
    ("ThirdRegistration", "fail 3rd ibv_reg_mr", "fail 3rd ibv_reg_mr with ENOMEM"),
    ("OneDevice", "fail every ibv_create_comp_channel on softrvt1", "with EMFILE on softrvt1"),
    ("Batch", "fail 1st ibv_wr_complete", "fail 1st ibv_post_send with ENOMEM"),
    ("RemoteAccess", "fail 2nd completion with REM_ACCESS_ERR", "completion with REM_ACCESS_ERR"),
    ("OnlyRequests*", "fail 2nd completion", "fail 2nd completion with RETRY_EXC_ERR"),
])
def test_a_rule_takes_effect_and_shows(host, clock, name, rule, shown):
    options = [*clock, "--devices", 2, "--fault", rule, "--trace", "trace"]
    failures = run_case(host, f"Failing.{name}", options).stats[0]["failures"]
    assert failures["fail-completion" if "completion " in shown else "fail-call"] > 0
    assert shown in host.execute(["softrvt", "trace", "trace"]).stdout


def test_the_checker_does_not_blame_the_program_for_a_rule(host):
    options = ["--check", "--fault", "fail 2nd completion with REM_ACCESS_ERR"]
    assert "error:" not in run_case(host, "Failing.RemoteAccess", options).stderr


def test_verbose_names_the_rule(host):
    process = run_case(host, "Failing.Third*", ["-v", "--fault", "fail 3rd ibv_reg_mr"])
    assert "ibv_reg_mr fails because of 'fail 3rd ibv_reg_mr with ENOMEM'" in process.stderr


def test_injected_rules_count_from_then_on(host):
    run_case(host, "Failing.Injected", [])


def test_a_rule_that_never_fired_is_reported(host):
    process = host.run(["ibv_devinfo"], ["--fault", "fail 1st ibv_reg_mr"])
    assert "'fail 1st ibv_reg_mr with ENOMEM' never fired" in process.stderr
