"""What rdma_cm programs see when the other process is missing, in the way or gone."""

import os
import signal

import pytest


def rping(port, *more, address="127.0.0.1"):
    return ["stdbuf", "-oL", "rping", "-a", address, "-p", port, *more]


def start_server(host, port, options=(), **where):
    server = host.start(rping(port, "-s", **where), options)
    host.wait_for_port(server, port, "rdma_cm")
    return server


def test_library_calls_in_one_process(host):
    host.run(["rdma_cm_calls"])


def test_library_calls_in_virtual_time_under_loss(host):
    real_world = "*PeerThatExits*:*Signal*:*FreesThePort:*AnotherThread"
    calls = host.run(["rdma_cm_calls", f"--gtest_filter=-{real_world}"],
                     ["--virtual", "--loss", "5%", "--seed", 1])
    assert calls.total("packets_dropped_by_fault") > 100


def test_no_listener_is_rejected(host):
    client = host.run(rping(host.free_port(), "-c"), status=None, timeout=30)
    assert "RDMA_CM_EVENT_REJECTED, error 8" in client.stderr


@pytest.mark.parametrize("address, error", [
    ("10.77.0.1", "Address already in use"), ("127.0.0.1", "Cannot assign requested address"),
    ("0.0.0.0", "Cannot assign requested address")])
def test_port_in_use(two_hosts, address, error):
    host, _ = two_hosts()
    start_server(host, 7174, address=address)
    second = host.run(rping(7174, "-s", address=address), status=None)
    assert f"rdma_bind_addr: {error}" in second.stderr


@pytest.mark.parametrize("own_address", [False, True], ids=["default", "addr"])
def test_two_jobs_listen_on_one_port_at_different_addresses(host, own_address):
    port = host.free_port()
    servers = {}
    for address in ("127.0.0.2", "127.0.0.3"):
        servers[address] = host.start(rping(port, "-s", "-d", "-C", 1, address=address),
                                      ["--addr", address] * own_address)
        servers[address].wait_for_output("rdma_listen")
    for address, server in servers.items():
        assert server.status is None
        host.run(rping(port, "-c", "-C", 1, address=address))
        server.finish()


def test_killed_listener_frees_its_port(host):
    port = host.free_port()
    first = host.spawn(["softrvt", "run", *rping(port, "-s")])
    host.wait_for_port(first, port, "rdma_cm")
    first.signal(signal.SIGKILL)
    first.finish(-signal.SIGKILL)
    start_server(host, port)
    host.run(rping(port, "-c", "-C", 1))


@pytest.mark.parametrize("victim", ["server", "client"])
def test_killed_peer_disconnects(host, victim):
    port = host.free_port()
    patient = ["--never-give-up"]  # so that only the connection manager can end the connection
    server = start_server(host, port, options=patient)
    client = host.start(rping(port, "-c", "-v"), patient)
    client.wait_for_output("ping data")
    dying, survivor = (server, client) if victim == "server" else (client, server)
    os.killpg(dying.popen.pid, signal.SIGKILL)
    survivor.wait_for_output("DISCONNECT EVENT")


def test_other_host_is_out_of_reach_without_addr(two_hosts):
    near, far = two_hosts()
    client = near.run(rping(7174, "-c", address=far.address), status=None)
    assert "RDMA_CM_EVENT_ADDR_ERROR" in client.stderr
    assert "--addr" in client.stderr
