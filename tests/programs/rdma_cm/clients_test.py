"""Stock programs that connect through rdma_cm or middleware. docs/clients.md lists them."""

import pathlib

import pytest

from tests.harness import run_pair
from tests.harness.stock import build_mpi_program, ucx_perftest

LOSS = ["--loss", "1%", "--seed", "1"]
with_and_without_loss = pytest.mark.parametrize("faults", [[], LOSS], ids=["clean", "loss"])


def sent(processes, *kinds):
    return sum(line["sent"][kind] for each in processes for line in each.stats for kind in kinds)


def check_traffic(processes, faults, **least):
    """Middleware falls back to TCP in silence, so the counters have to show each message."""
    for kind, count in least.items():
        assert sent(processes, kind.replace("_", "-")) >= count, kind
    if faults:
        assert sum(each.total("packets_dropped_by_fault") for each in processes) > 0


@pytest.fixture
def lan_host(two_hosts):
    """A host with an interface besides loopback, without which libfabric lists no endpoint."""
    return two_hosts(9000)[0]


@with_and_without_loss
def test_rping(host, faults):
    port = host.free_port()
    line = ["rping", "-a", "127.0.0.1", "-p", port, "-C", 100, "-V"]
    pair = run_pair(host, line + ["-s"], host, line + ["-c"], port, faults, "rdma_cm")
    check_traffic(pair, faults, cm=4, send=400, write=100, read_request=100)


@pytest.mark.parametrize("listen, connect", [("::1", "::1"), ("::", "::1"), ("::", "127.0.0.1")])
def test_rping_over_ipv6(host, listen, connect):
    port = host.free_port()
    line = ["rping", "-p", port, "-C", 3, "-V", "-a"]
    pair = run_pair(host, line + [listen, "-s"], host, line + [connect, "-c"], port, [], "rdma_cm")
    check_traffic(pair, [], cm=4, write=3)


@pytest.mark.parametrize("roce", [[], ["--roce"]], ids=["ports", "roce"])
@pytest.mark.parametrize("family", ["address", "address6"])
def test_rping_between_hosts(two_hosts, family, roce):
    near, far = two_hosts()
    line = ["rping", "-a", getattr(far, family), "-C", 3, "-S", 5000, "-V"]
    server = far.start(["stdbuf", "-oL", *line, "-s", "-d"],
                       ["--addr", getattr(far, family), *roce])
    server.wait_for_output("rdma_listen")
    far.wait_for_port(server, 7174, "rdma_cm")
    client = near.run(line + ["-c"], ["--addr", getattr(near, family), *roce])
    check_traffic([server.finish(), client], [], cm=4, write=3)


@with_and_without_loss
@pytest.mark.parametrize("migrate", [[], ["-m"]], ids=["plain", "migrate"])
def test_ucmatose(host, faults, migrate):
    port = host.free_port()
    line = ["ucmatose", "-p", port, "-c", 20, "-C", 10, *migrate]
    pair = run_pair(host, line, host, line + ["-s", "127.0.0.1"], port, faults, "rdma_cm")
    check_traffic(pair, faults, cm=100, send=400)


def test_udaddy(host):
    port = 7174  # it has no option for another
    line = ["udaddy", "-c", 2, "-C", 10]
    pair = run_pair(host, line, host, line + ["-s", "127.0.0.1"], port, [], "rdma_cm")
    check_traffic(pair, [], cm=4, send=40)


# So few packets would escape 1% loss, so each step of the handshake is also lost in turn.
@pytest.mark.parametrize("faults", [
    [], LOSS, *(["--fault", f"drop {nth} cm"] for nth in ("1st", "2nd", "3rd"))], ids=str)
def test_rdma_server_and_client(host, faults):
    port = host.free_port()
    line = ["-s", "127.0.0.1", "-p", port]
    pair = run_pair(host, ["rdma_server", *line], host, ["rdma_client", *line], port, faults,
                    "rdma_cm")
    check_traffic(pair, "--fault" in faults, cm=4, send=2)


def test_udpong(host):
    port = host.free_port()
    line = ["udpong", "-p", port]
    options = ["--profile", "hfi1", "--addr", "127.0.0.1"]  # it makes address handles from LIDs
    server = host.start(line + ["-b", "127.0.0.1"], options)
    host.wait_for_port(server, port, "udp")
    client = host.run(line + ["-s", "127.0.0.1", "-S", 100, "-C", 500, "-T", "e"], options)
    assert client.total("bytes_received") > 0


@with_and_without_loss
def test_rstream(host, faults):
    port = host.free_port()
    line = ["rstream", "-p", port, "-S", 20000, "-C", 10, "-I", 5, "-T", "verify"]
    pair = run_pair(host, line, host, line + ["-s", "127.0.0.1"], port, faults, "rdma_cm")
    check_traffic(pair, faults, cm=4, write=100)


@with_and_without_loss
@pytest.mark.parametrize("program, kind", [
    ("ib_send_bw", "send"), ("ib_write_bw", "write"), ("ib_read_lat", "read_request")])
def test_perftest(host, faults, program, kind):
    port = host.free_port()
    line = [program, "-R", "-F", "-p", port, "-s", 8192, "-n", 200, "-u", 12]
    pair = run_pair(host, line, host, line + ["127.0.0.1"], port, faults, "rdma_cm")
    check_traffic(pair, faults, cm=4, **{kind: 200})


@pytest.mark.parametrize("faults, test", [
    ([], ["rc_lat"]), ([], ["-cm1", "rc_lat"]), (LOSS, ["-cm1", "rc_bw"])], ids=str)
def test_qperf(host, faults, test):
    port = host.free_port()
    server = host.start(["qperf", "-lp", port], faults)
    host.wait_for_port(server, port)
    line = ["qperf", "127.0.0.1", "-lp", port, "-t", 1, "-to", 60, *test, "quit"]
    client = host.run(line, faults)
    check_traffic([server.finish(), client], faults, send=10, cm=3 * ("-cm1" in test))


@pytest.mark.parametrize("faults, provider, endpoint", [
    ([], "verbs", "msg"), (LOSS, "verbs", "msg"), ([], "verbs", "dgram"),
    ([], "verbs;ofi_rxm", "rdm"), (LOSS, "verbs;ofi_rxm", "rdm")], ids=str)
def test_fi_pingpong(lan_host, faults, provider, endpoint):
    port = lan_host.free_port()
    line = ["fi_pingpong", "-p", provider, "-e", endpoint, "-I", 200, "-S", 1024, "-c"]
    pair = run_pair(lan_host, line + ["-B", port], lan_host, line + ["-P", port, lan_host.address],
                    port, faults)
    check_traffic(pair, faults, send=400)


@with_and_without_loss
@pytest.mark.parametrize("test, transport, kind", [
    ("put_lat", ["-x", "rc_verbs", "-d", "softrvt0:1"], "write"),
    ("tag_lat", [], "send")], ids=["put_lat", "tag_lat"])
def test_ucx_perftest(host, faults, test, transport, kind):
    port = host.free_port()
    line = ["env", "UCX_TLS=rc_verbs,ud_verbs", "UCX_RC_TIMEOUT=20ms", *ucx_perftest(), "-p", port,
            *transport]
    client = line + ["127.0.0.1", "-n", 200, "-w", 10, "-t", test]
    pair = run_pair(host, line, host, client, port, faults)
    check_traffic(pair, faults, ack=1, **{kind: 400})


def mpirun(host, ranks):
    """Builds ./mpi_check, and returns the command that starts it, less the program."""
    build_mpi_program(host, pathlib.Path(__file__).with_name("mpi_check.c"), "mpi_check")
    return ["mpirun", "-n", ranks, "--oversubscribe", "--mca", "pml", "ucx", "--mca", "btl", "self",
            "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
            "-x", "UCX_TLS=rc_verbs,ud_verbs,self", "-x", "UCX_RC_TIMEOUT=20ms"]


@with_and_without_loss
def test_open_mpi_over_ucx(lan_host, faults):
    job = lan_host.run(mpirun(lan_host, 4) + ["./mpi_check"], faults)
    assert job.stdout.count("is right") == 4
    assert sum(line["bytes_received"] >= 4 << 20 for line in job.stats) == 4
    check_traffic([job], faults, send=4)


@pytest.mark.parametrize("lasts, aborts", [(" for 30ms", False), ("", True)],
                         ids=["brief", "for good"])
def test_open_mpi_on_three_hosts_with_a_partition(lan_host, lasts, aborts):
    rank = ["sh", "-c", "exec softrvt run --host $((OMPI_COMM_WORLD_RANK + 1)) -- ./mpi_check"]
    job = lan_host.run(mpirun(lan_host, 3) + rank,
                       ["--fault", f"partition 1 from 2 after 500th packet{lasts}"], status=None)
    assert job.total("packets_dropped_by_fault") > 0
    # The status is usually 134, but mpirun can itself crash in PMIx as it clears up.
    assert (job.status != 0) == aborts
    assert ("retry counter exceeded" in job.stderr) == aborts
