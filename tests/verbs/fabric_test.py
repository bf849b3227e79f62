"""The device over libfabric's datagram endpoints."""

import pathlib
import re

import pytest

from tests.harness import run_pair

FAULTS = ["--loss", "2%", "--dup", "1%", "--reorder", "1%", "--corrupt", "1%", "--seed", "5"]
LINK = ["--link", "libfabric"]


def check_bytes(server_host, client_host, options):
    port = server_host.free_port()
    line = ["byte_check", "-p", port, "-t", 12]
    server_line = line + ["-b", server_host.address]
    client_line = line + ["-n", 6, "-m", 1 << 20, server_host.address]
    return run_pair(server_host, server_line, client_host, client_line, port, options)


@pytest.mark.parametrize("link", ["libfabric", "libfabric:sockets"])
def test_every_byte_arrives_under_faults(host, link):
    for process in check_bytes(host, host, ["--link", link] + FAULTS):
        assert process.total("packets_dropped_by_fault") > 0
        assert process.total("retransmits") > 0


def test_between_two_hosts(two_hosts):
    check_bytes(*two_hosts(1500), LINK)


def test_each_transport_and_progress(host):
    host.run(["verbs_cases", "--gtest_filter=Transfers.*:Channels.*:Progress.*"], LINK)


def test_queued_packets_leave_before_exit(host):
    host.run(["verbs_cases", "--gtest_filter=Progress.LastAck*"], ["--link", "libfabric:sockets"])


def test_connection_manager(host):
    port = host.free_port()
    line = ["rping", "-a", host.address, "-p", port, "-C", 10, "-V"]
    run_pair(host, line + ["-s"], host, line + ["-c"], port, LINK, protocol="rdma_cm")


def test_mtu_is_the_endpoints_limit(host):
    assert re.search(r"max_mtu:\s+1024.*active_mtu:\s+1024",
                     host.run(["ibv_devinfo"], LINK).stdout, re.DOTALL)


def test_it_is_loaded_only_when_asked_for(host):
    trace = {"LD_DEBUG": "files"}
    assert "file=libfabric" not in host.run(["ibv_devinfo"], env=trace).stderr
    assert "file=libfabric" in host.run(["ibv_devinfo"], LINK, env=trace).stderr


def test_it_cannot_loop_back_into_the_device(host):
    process = host.run(["ibv_devinfo"], ["--link", "libfabric:verbs"], status=None)
    assert process.status != 0
    assert "provider 'verbs' gives no datagram endpoint" in process.stderr


def test_a_program_that_uses_libfabric_itself_is_told(host):
    process = host.run(["fi_info", "-p", "verbs"], LINK, status=None)
    assert "the program itself uses libfabric" in process.stderr


def test_missing_library_names_the_package(host):
    pathlib.Path(host.directory, "libfabric.so.1").write_text("")
    process = host.run(["ibv_devinfo"], LINK, status=None,
                       env={"LD_LIBRARY_PATH": str(host.directory)})
    assert process.status != 0
    assert "the package libfabric1" in process.stderr
