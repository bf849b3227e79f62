"""`softrvt run --roce` between two of our own devices. soft_roce_test.py has the real peer."""

import pytest

from tests.interop.wire import dissect


def roce(address):
    return ["--roce", "--addr", address]


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("line, opcodes", [
    ("byte_check -b {server} -n 8 -m 20000", {0, 1, 6, 7, 12, 13, 14, 15, 17, 18, 19, 20}),
    ("ibv_uc_pingpong -g 0 -n 5", {32, 33, 34}),
    ("ibv_ud_pingpong -g 0 -n 5 -s 1000", {100}),
], ids=["rc", "uc", "ud"])
def test_tshark_finds_nothing_malformed(two_hosts, line, opcodes, ipv6):
    def options(host):
        return roce(host.address6 if ipv6 else host.address) + ["--no-tid"]

    first, second = two_hosts()
    argv = line.format(server=first.address).split() + ["-p", 18515]
    server = first.start(argv, options(first) + ["--pcap", "all.pcap"])
    first.wait_for_port(server, 18515)
    second.run(argv + [first.address], options(second))
    server.finish()
    packets = dissect(first.directory / "all.pcap")
    assert not [packet for packet in packets if packet.complaint or packet.opcode is None]
    assert {packet.opcode for packet in packets} >= opcodes


def test_a_taken_port_is_explained(two_hosts):
    host, _ = two_hosts()
    holder = host.start(["ibv_rc_pingpong", "-g", 0], roce(host.address))
    host.wait_for_port(holder, 4791, "udp")
    second = host.run(["ibv_rc_pingpong", "-g", 0, "-p", 18516], roce(host.address), status=None)
    assert second.status != 0
    assert "4791" in second.stderr and "address" in second.stderr


def test_a_lost_dreq_is_repeated_at_exit(two_hosts):
    """A standard peer has no other way to learn of the exit, so ours is denied its probes."""
    first, second = two_hosts()
    second.administer("ip", "rule", "add", "ipproto", "icmp", "blackhole")
    line = ["rping", "-a", first.address, "-C", 2]
    server = first.start(line + ["-s"], roce(first.address))
    first.wait_for_port(server, 4791, "udp")
    client = second.run(line + ["-c"], roce(second.address) + ["--fault", "drop 3rd.. cm"])
    assert client.total("packets_dropped_by_fault") > 0
    server.finish(timeout=30)
