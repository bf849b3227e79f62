"""What the launcher makes of findings: suppressions, SARIF, the count and source lines."""

import json

import pytest

from tests.check.checking import check

REUSE = ["lifetime", "reuse-unsignaled", "faulty"]
STALE = ["lifetime", "stale-lkey", "faulty"]
BOTH = ["sh", "-c", f"{' '.join(REUSE)}; {' '.join(STALE)}"]


def suppressing(host, text, name="my.supp"):
    (host.directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ["--suppressions", name]


@pytest.mark.parametrize("line", [
    "send-buffer-modified:*::ReuseUnsignaled",
    "send-buffer-modified:main",
    "send-buffer-modified:lifetime.cc",
    "send-buffer-modified:check/life*.cc",
    "send-buffer-modified:loopback.cc:1??",
    "send-buffer-modified:lifetime",
    "send-buffer-modified:^*::TryPost",
    "*:main",
    "\ufeff# why\r\n\r\n  Send-Buffer-Modified : main  # and why\r\n",
])
def test_a_line_that_matches_suppresses(host, line):
    run, findings = check(host, REUSE, suppressing(host, line))
    assert (run.stderr, findings) == ("softrvt: --check found nothing (1 suppressed)\n", [])


@pytest.mark.parametrize("line", [
    "stale-key:main",
    "send-buffer-modified:mai",
    "send-buffer-modified:time.cc",
    "send-buffer-modified:*::ReuseAfterDelivery",
    "send-buffer-modified:^main",
])
def test_a_line_that_matches_nothing_is_reported(host, line):
    run, findings = check(host, REUSE, suppressing(host, f"\n{line}\n"), status=66)
    assert len(findings) == 1
    assert f"matched nothing: {host.directory}/my.supp:2: {line}\n" in run.stderr


def test_the_printed_line_suppresses_its_finding_and_no_other(host):
    run, findings = check(host, BOTH, status=66)
    reuse, stale = sorted(findings, key=lambda found: found["kind"])
    assert f"to suppress it: {reuse['suppression']}\n" in run.stderr
    first = suppressing(host, reuse["suppression"])
    assert [found["kind"] for found in check(host, BOTH, first, status=66)[1]] == ["stale-key"]
    assert check(host, BOTH, first + suppressing(host, stale["suppression"], "other"))[1] == []


def test_any_stack_of_a_finding_may_match(host):
    assert check(host, STALE, suppressing(host, "stale-key:*::Deregister"))[1] == []


@pytest.mark.parametrize("text, message", [
    ("leak:a\nmain\n", "my.supp:2: expected KIND:PATTERN"),
    ("leak:\n", "my.supp:1: expected KIND:PATTERN"),
    ("leek:main", "'leek' is not * or one of send-buffer-modified, "),
    ("leak:main".encode("utf-16"), "it may be UTF-16"),
    ("#" * (2 << 20), "larger than 1 MiB"),
], ids=["no-kind", "no-pattern", "typo", "utf-16", "huge"])
def test_a_bad_file_is_refused_before_the_program_starts(host, text, message):
    run = host.run(["echo", "started"], ["--check", *suppressing(host, text)], status=2)
    assert message in run.stderr and run.stdout == ""


def test_a_missing_file_is_refused(host):
    run = host.run(["true"], ["--check", "--suppressions", "absent"], status=2)
    assert "absent: No such file" in run.stderr


def test_a_run_ends_with_a_count_by_kind(host):
    script = BOTH[2] + "; lifetime stale-rkey faulty; lifetime destroy-in-flight faulty"
    assert check(host, ["sh", "-c", script], status=66)[0].stderr.splitlines()[-1] == (
        "softrvt: --check found 3 errors and 1 warning: "
        "1 send-buffer-modified, 2 stale-key, 1 destroy-with-pending-sends")


def test_runs_add_their_results_to_one_sarif_log(host):
    def results_after(line, status):
        host.run(line, ["--check", "--check-report", "out.sarif"], status)
        log = json.loads((host.directory / "out.sarif").read_text())
        [run] = log["runs"]
        assert log["version"] == "2.1.0"
        rules = {rule["id"] for rule in run["tool"]["driver"]["rules"]}
        assert {result["ruleId"] for result in run["results"]} <= rules
        return run["results"]

    assert results_after(["true"], 0) == []
    results_after(REUSE, 66)
    reuse, stale = results_after(STALE, 66)
    assert (reuse["ruleId"], reuse["level"]) == ("send-buffer-modified", "error")
    place = reuse["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "tests/check/loopback.cc"
    with open("tests/check/loopback.cc") as source:
        assert "ibv_post_send" in source.readlines()[place["region"]["startLine"] - 1]
    assert [stack["message"]["text"] for stack in stale["stacks"]] == ["posted", "deregistered"]


@pytest.mark.parametrize("text", ["notes", "[]", '{"runs": [{"tool": 1}]}'])
def test_another_file_is_not_taken_for_a_sarif_log(host, text):
    path = host.directory / "out.sarif"
    path.write_text(text)
    path.chmod(0o666)
    run = host.run(["true"], ["--check", "--check-report", path], status=2)
    assert "is not a SARIF log" in run.stderr and path.read_text() == text
