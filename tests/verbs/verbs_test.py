"""Runs verbs_cases, the tests of the verbs surface, under the launcher."""

import pytest


def test_every_case(host):
    process = host.run(["verbs_cases"])
    assert process.total("tid_write_segments") > 0


@pytest.mark.parametrize("options", [
    ["--no-offload", "--rcvbuf", "212992"],
    ["--roce", "--addr", "127.0.0.1"],
    ["--addr", "::1"],
], ids=" ".join)
def test_transfers_with_other_sockets(host, options):
    process = host.run(["verbs_cases", "--gtest_filter=Transfers.*"], options)
    assert process.total("packets_sent") > 500


def test_verbose_gives_the_reason_for_a_refusal(host):
    line = ["verbs_cases", "--gtest_filter=Refusals.ModifyQp*"]
    reason = "going from INIT to RTR needs IBV_QP_RQ_PSN"
    assert reason in host.run(line, ["-v"]).stderr
    quiet = host.run(line).stderr
    assert reason not in quiet
    assert "give each side --addr" in quiet


def test_libraries_bring_nothing_else_into_the_process(host, prefix):
    def needs(library):
        table = host.execute(["objdump", "-p", prefix / "lib/softrvt" / library]).stdout
        names = {line.split()[1] for line in table.splitlines() if "NEEDED" in line}
        return {name.split(".")[0] for name in names if not name.startswith("ld-")}

    assert needs("libsoftrvt-shim.so") == {"libc"}
    assert needs("libsoftrvt.so") <= {"libc", "libm", "libisal"}
    provider = prefix / "lib/softrvt/libsoftrvt.so"
    assert host.execute(["nm", "--dynamic", "--defined-only", provider]).stdout == ""
