"""What rdma_cm programs see when the other process is missing, in the way or gone."""

import os
import signal

import pytest


def rping(port, *more, address="127.0.0.1"):
    return ["stdbuf", "-oL", "rping", "-a", address, "-p", port, *more]


def start_server(host, port, options=(), **where):
    server = host.start(rping(port, "-s", **where), options)
    host.wait_for_port(server, port, "udp")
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
    ("127.0.0.1", "Address already in use"), ("0.0.0.0", "Cannot assign requested address")])
def test_port_in_use(host, address, error):
    port = host.free_port()
    start_server(host, port, address=address)
    second = host.run(rping(port, "-s", address=address), status=None)
    assert f"rdma_bind_addr: {error}" in second.stderr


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
