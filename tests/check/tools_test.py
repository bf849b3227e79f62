"""--check with a user's own compiler, AddressSanitizer and valgrind."""

import pathlib
import subprocess

import pytest

from tests.check.checking import check, source_of

SOURCE = pathlib.Path("tests/check/touch_target.c").resolve()
ASAN = ["env", "ASAN_OPTIONS=detect_leaks=0:exitcode=9:verify_asan_link_order=0"]
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--fair-sched=yes"]


def build(host, *flags):
    program = host.directory / "touch_target"
    subprocess.run(["gcc", "-g", *flags, SOURCE, "-o", program, "-libverbs"], check=True)
    program.chmod(0o755)
    return program


def guilty_line(how):
    lines = SOURCE.read_text().splitlines()
    return next(n for n, line in enumerate(lines, start=1) if line.endswith(f"guilty of {how}"))


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_a_frame_in_a_header_shows_the_header(host, optimisation):
    _, [found] = check(host, [build(host, optimisation), "reuse"], status=66)
    inner, outer = found["stacks"][0]["frames"][:2]
    assert inner["function"] == "ibv_post_send" and "verbs.h:" in inner["location"]
    assert "ibv_post_send(qp" in source_of(outer)


@pytest.mark.parametrize("how, event", [("store", "changed"), ("load", "read")])
def test_asan_stops_at_the_guilty_line(host, how, event):
    line = [*ASAN, build(host, "-fsanitize=address"), how]
    run, [found] = check(host, line, status=9)
    assert "AddressSanitizer: use-after-poison" in run.stderr
    assert [stack["event"] for stack in found["stacks"]] == ["posted", event]
    assert source_of(found["stacks"][1]["frames"][0]).endswith(f"guilty of {how}")
    host.run(line)
    check(host, line, ["--suppress", "recv-buffer-modified"])


def test_asan_finds_a_load_from_a_destroyed_object(host):
    _, [found] = check(host, [*ASAN, build(host, "-fsanitize=address"), "key"], status=9)
    assert [stack["event"] for stack in found["stacks"]] == ["used", "destroyed", "created"]
    assert source_of(found["stacks"][0]["frames"][0]).endswith("guilty of key")


def test_asan_accuses_no_legal_sharing(host):
    assert check(host, [*ASAN, build(host, "-fsanitize=address"), "share"])[1] == []


@pytest.mark.parametrize("how, access", [("store", "write"), ("load", "read")])
def test_valgrind_reports_the_guilty_line(host, how, access):
    run, _ = check(host, [*VALGRIND, build(host), how], status=9)
    assert run.stderr.count("Invalid ") == 1 and f"Invalid {access} of size 1" in run.stderr
    assert f"main (touch_target.c:{guilty_line(how)})" in run.stderr
    assert "500 bytes inside a posted RDMA target of size 1,000" in run.stderr


def test_valgrind_accuses_no_legal_sharing(host):
    assert check(host, [*VALGRIND, build(host), "share"])[1] == []
