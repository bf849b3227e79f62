"""Debian's own programs under --check. docs/checker.md explains each kind that they are allowed."""

import json

import pytest

from tests.check.checking import check
from tests.harness import run_pair
from tests.harness.stock import build_mpi_program, ucx_perftest

SEND = "send-buffer-modified"
RECEIVE = "recv-buffer-modified"
DESTROY = "destroy-with-pending-sends"
NO_GID = "not-portable"
LEAK = "leak"


def check_pair(host, server, client, port, allowed, faults, protocol="tcp"):
    """Both exit 0, and find nothing but the warnings in `allowed`."""
    report = host.directory / "report.jsonl"
    options = ["--check", "--check-report", report, *faults]
    for end in run_pair(host, server, host, client, port, options, protocol):
        assert end.total("packets_received") > 0
    assert {json.loads(line)["kind"] for line in report.read_text().splitlines()} <= set(allowed)


with_and_without_loss = pytest.mark.parametrize(
    "faults", [[], ["--loss", "1%", "--seed", 7]], ids=["clean", "lossy"])


@with_and_without_loss
@pytest.mark.parametrize("line, allowed", [
    ("ibv_rc_pingpong -g 0", []),
    ("ibv_rc_pingpong -g 0 -e -N", []),
    ("ibv_rc_pingpong -c", [RECEIVE, NO_GID]),
    ("ibv_srq_pingpong -g 0", [DESTROY]),
    *((f"ib_{operation}_{figure} -F", [LEAK] if (operation, figure) == ("send", "bw") else [])
      for operation in ("send", "write", "read", "atomic") for figure in ("bw", "lat")),
    ("ib_send_bw -F -b", []),
    ("ib_write_bw -F -b -s 524288", []),
], ids=str)
def test_reliable_programs(host, line, allowed, faults):
    port = host.free_port()
    argv = [*line.split(), "-n", 100, "-p", port]
    check_pair(host, argv, argv + [host.address], port, allowed, faults)


@pytest.mark.parametrize("line", ["ibv_uc_pingpong -g 0", "ibv_ud_pingpong -g 0"])
def test_unreliable_programs(host, line):
    port = host.free_port()
    argv = [*line.split(), "-n", 100, "-p", port]
    check_pair(host, argv, argv + [host.address], port, [], [])


@with_and_without_loss
@pytest.mark.parametrize("server, client, allowed", [
    ("ucmatose -b", "ucmatose -s", []),
    ("rdma_server -s", "rdma_client -s", []),
    ("rstream -I 5 -C 10 -S 4096 -b", "rstream -I 5 -C 10 -S 4096 -s", []),
], ids=["ucmatose", "rdma_client", "rstream"])
def test_rdma_cm_programs(host, server, client, allowed, faults):
    port = host.free_port()
    tail = [host.address, "-p", port]
    check_pair(host, server.split() + tail, client.split() + tail, port, allowed, faults, "rdma_cm")


def test_rping_has_a_real_bug(host):
    port = host.free_port()
    tail = ["-C", 20, "-V", "-a", host.address, "-p", port]
    server = host.start(["rping", "-s", *tail], ["--check"])
    host.wait_for_port(server, port, "rdma_cm")
    client = host.run(["rping", "-c", *tail], ["--check", "--check-hold", 100_000], status=66)
    assert f"error: {SEND}" in client.stderr


def test_udaddy(host):
    line = ["udaddy", "-c", 2, "-C", 10]
    check_pair(host, line, line + ["-s", host.address], 7174, [], [], "rdma_cm")


def test_perftest_over_rdma_cm(host):
    port = host.free_port()
    line = ["ib_write_bw", "-R", "-F", "-n", 100, "-p", port]
    check_pair(host, line, line + [host.address], port, [RECEIVE], [], "rdma_cm")


def test_qperf(host):
    port = host.free_port()
    client = ["qperf", host.address, "-lp", port, "-t", 1, "-to", 60, "rc_lat", "rc_bw", "quit"]
    check_pair(host, ["qperf", "-lp", port], client, port, [DESTROY, NO_GID, LEAK], [])


@pytest.mark.parametrize("provider, endpoint", [("verbs", "msg"), ("verbs;ofi_rxm", "rdm")])
def test_fi_pingpong(two_hosts, provider, endpoint):
    host = two_hosts(9000)[0]  # libfabric wants an interface besides loopback
    port = host.free_port()
    line = ["fi_pingpong", "-p", provider, "-e", endpoint, "-I", 100, "-S", 1024, "-c"]
    check_pair(host, line + ["-B", port], line + ["-P", port, host.address], port, [], [])


@pytest.mark.parametrize("size", [8, 4096])
def test_ucx_perftest(host, size):
    port = host.free_port()
    line = ["env", "UCX_TLS=rc_verbs,ud_verbs", *ucx_perftest(), "-p", port]
    client = line + [host.address, "-n", 100, "-w", 10, "-t", "tag_lat", "-s", size]
    check_pair(host, line, client, port, [], [])


def run_mpi(host, source, argument, status):
    program = build_mpi_program(host, source, "mpi_program")
    return check(
        host, ["mpirun", "-n", 2, "--oversubscribe", "--mca", "pml", "ucx", "--mca", "btl", "self",
               "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
               "-x", "UCX_TLS=rc_verbs,ud_verbs,self", program, argument], status=status)


def test_open_mpi_over_ucx(two_hosts):
    job, findings = run_mpi(two_hosts(9000)[0], "tests/programs/rdma_cm/mpi_check.c", "", 0)
    assert job.stdout.count("is right") == 2 and job.total("bytes_received") >= 4 << 20
    assert findings == [] and " suppressed)" in job.stderr


def test_a_bug_in_an_mpi_programs_own_verbs_is_found(two_hosts):
    job, findings = run_mpi(two_hosts(9000)[0], "tests/check/mpi_with_verbs.c", "reuse", 66)
    assert [found["suppression"] for found in findings] == [f"{SEND}:Send"] * 2
    assert " suppressed)" in job.stderr
