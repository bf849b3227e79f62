"""Debian's own verbs programs, unmodified, with the server and the client as separate processes."""

import os
import re

import pytest

from tests.harness import run_pair

LOSS = ["--loss", "1%", "--seed", "7"]
MEBIBYTE = 1 << 20
OPERATIONS = ["send", "write", "read", "atomic"]

with_and_without_loss = pytest.mark.parametrize("faults", [[], LOSS], ids=["clean", "lossy"])


def exchange(line, server_host, client_host=None, options=()):
    """Runs `line` at both ends, and checks that the traffic used the device."""
    port = server_host.free_port()
    argv = [*line.split(), "-p", port]
    if line.startswith("ib_"):
        argv.append("-F")  # a changing CPU frequency is no failure
    pair = run_pair(server_host, argv, client_host or server_host, argv + [server_host.address],
                    port, options)
    for end in pair:
        assert end.total("packets_received") > 0
    if "--loss" in options:
        assert sum(end.total("packets_dropped_by_fault") for end in pair) > 0
    return pair


def test_ibv_devices_lists_the_device(host):
    assert re.search(r"^ +softrvt0\s+02[0-9a-f]{14}$", host.run(["ibv_devices"]).stdout, re.M)


def test_ibv_devinfo_describes_an_active_port(host):
    process = host.run(["ibv_devinfo", "-v"])
    for line in [r"hca_id:\s+softrvt0", r"state:\s+PORT_ACTIVE", r"active_mtu:\s+4096",
                 r"link_layer:\s+Ethernet", r"GID\[ +0\]:\s+::ffff:127\.0\.0\.1, RoCE v2"]:
        assert re.search(line, process.stdout), line
    assert process.stderr == ""


@with_and_without_loss
@pytest.mark.parametrize("line", [
    "ibv_rc_pingpong", "ibv_rc_pingpong -g 0", "ibv_rc_pingpong -e", "ibv_rc_pingpong -c",
    "ibv_rc_pingpong -N", "ibv_srq_pingpong",
])
def test_reliable_pingpong(host, line, faults):
    for end in exchange(line + " -n 100", host, options=faults):
        assert "100 iters in" in end.stdout and "invalid data" not in end.stdout


@pytest.mark.parametrize("line", ["ibv_ud_pingpong -g 0 -c", "ibv_uc_pingpong -c"])
def test_unreliable_pingpong(host, line):
    for end in exchange(line + " -n 100", host):
        assert "100 iters in" in end.stdout and "invalid data" not in end.stdout


@with_and_without_loss
@pytest.mark.parametrize("operation", OPERATIONS)
def test_perftest_bandwidth(host, operation, faults):
    _, client = exchange(f"ib_{operation}_bw -n 400", host, options=faults)
    assert re.search(r"^ (65536|8) +400 ", client.stdout, re.M)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_perftest_latency(host, operation):
    _, client = exchange(f"ib_{operation}_lat -n 100", host)
    assert re.search(r"^ [28] +100 ", client.stdout, re.M)


def test_large_writes_go_by_tid_rdma_unless_it_is_off(host):
    line = f"ib_write_bw -s {MEBIBYTE} -n 20"
    _, client = exchange(line, host)
    assert client.total("tid_writes") >= 15
    assert all(end.total("tid_writes") == 0 for end in exchange(line, host, options=["--no-tid"]))


def test_tid_rdma_recovers_from_loss(host):
    faults = LOSS + ["--fault", "drop 1st..4th tid-nak"]  # so that a RESYNC is not left to chance
    _, client = exchange(f"ib_write_bw -s {MEBIBYTE} -n 50", host, options=faults)
    assert client.total("tid_writes") >= 45 and client.total("tid_resyncs") > 0


@pytest.mark.parametrize("options", [
    [], ["--rcvbuf", "212992"], ["--no-offload"], ["--rcvbuf", "212992", "--no-offload"],
], ids=" ".join)
@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_one_sender_never_overruns_the_receiver(host, operation, options):
    # With ACK timeout 18, about a second, only a lost packet causes a retransmission.
    pair = exchange(f"ib_{operation}_bw -s {MEBIBYTE} -n 30 -u 18", host, options=options)
    assert [end.total("retransmits") for end in pair] == [0, 0]


@pytest.mark.parametrize("link_mtu, path_mtu", [(1500, 1024), (9000, 4096)])
@pytest.mark.parametrize("options", [[], LOSS + ["--rcvbuf", "212992"]], ids=["clean", "lossy"])
def test_between_two_hosts(two_hosts, link_mtu, path_mtu, options):
    hosts = two_hosts(link_mtu)
    exchange("ibv_rc_pingpong -g 0 -c -n 100", *hosts, options)
    exchange("ib_atomic_bw -n 400", *hosts, options)
    for operation in ["send", "read", "write"]:
        _, client = exchange(f"ib_{operation}_bw -s {MEBIBYTE} -n 20", *hosts, options)
        assert re.search(rf"Mtu +: {path_mtu}\[B\]", client.stdout)
    assert client.total("tid_writes") >= 15


def test_between_two_hosts_whose_interfaces_have_no_offloads(two_hosts):
    hosts = two_hosts(1500)
    for host in hosts:
        for feature in ["tx-udp-segmentation", "gso", "gro", "sg", "tx", "rx"]:
            host.administer("ethtool", "-K", "eth0", feature, "off")
    exchange(f"ib_write_bw -s {MEBIBYTE} -n 20", *hosts, LOSS)


def test_between_two_hosts_over_ipv6(two_hosts):
    server_host, client_host = two_hosts(1500)
    line = ["ibv_rc_pingpong", "-g", 0, "-c", "-n", 100, "-p", 18515]
    server = server_host.start(line, ["--addr", server_host.address6])
    server_host.wait_for_port(server, 18515)
    client = client_host.run(line + [server_host.address], ["--addr", client_host.address6])
    assert f"GID {server_host.address6}" in client.stdout
    assert server.finish().total("packets_received") >= 100


@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_busy_cores_exhaust_no_retries(host, operation):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])  # inherited by all that follows
    try:
        loads = [host.spawn(["timeout", 120, "sh", "-c", "while :; do :; done"]) for _ in range(2)]
        exchange(f"ib_{operation}_bw -s {MEBIBYTE} -n 50", host)
    finally:
        os.sched_setaffinity(0, cores)
    assert all(load.status is None for load in loads)
