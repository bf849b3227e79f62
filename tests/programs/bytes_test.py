"""Every byte of a random mix of operations, between two processes."""

import pytest

from tests.harness import run_pair

FAULTS = ["--loss", "2%", "--dup", "1%", "--reorder", "1%", "--corrupt", "0.5%", "--seed", "11"]
# Only a lost NAK or a lost tail leads to a RESYNC, and chance may bring neither.
LOST_NAKS = ["--fault", "drop 1st..4th tid-nak"]
SMALL = ["-m", 1 << 20]


def check_bytes(server_host, client_host, workload, options, program="byte_check"):
    port = server_host.free_port()
    line = [program, "-p", port, "-t", 12]
    return run_pair(server_host, line + ["-b", server_host.address], client_host,
                    line + workload + [server_host.address], port, options, timeout=280)


def test_up_to_64_mebibytes_under_every_fault(host):
    server, client = check_bytes(host, host, ["-n", 12], FAULTS + LOST_NAKS)
    assert client.stdout == server.stdout
    assert client.stdout.endswith(" of 0 to 67108864 bytes\n")
    for key in ["packets_dropped_by_fault", "packets_duplicated_by_fault",
                "packets_delayed_by_fault", "packets_corrupted_by_fault", "retransmits",
                "tid_write_segments", "tid_read_segments", "tid_resyncs"]:
        assert server.total(key) > 0 and client.total(key) > 0, key


@pytest.mark.parametrize("options", [
    ["--no-tid"], ["--rcvbuf", "212992"], ["--no-offload"], ["--delay", "200us"],
], ids=" ".join)
def test_with_other_settings(host, options):
    check_bytes(host, host, SMALL + ["-n", 10, "-s", 2], FAULTS + options)


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_between_two_hosts(two_hosts, mtu):
    _, client = check_bytes(*two_hosts(mtu), SMALL + ["-n", 6, "-s", mtu], FAULTS + LOST_NAKS)
    assert client.total("tid_resyncs") > 0


@pytest.mark.parametrize("options", [[], FAULTS], ids=["clean", "faulty"])
def test_one_sided_operations_finish_against_a_sleeping_target(host, options):
    check_bytes(host, host, SMALL + ["-n", 10, "-1"], options)


def test_one_wrong_bit_is_noticed(host):
    line = ["byte_check", "-p", host.free_port()]
    server = host.start(line)
    host.wait_for_port(server, line[-1])
    client = host.run(line + SMALL + ["-x", host.address], status=1)
    assert "wrong byte" in server.finish(1).stderr + client.stderr


@pytest.mark.parametrize("program", ["byte_check_address", "byte_check_thread"])
def test_program_built_with_a_sanitizer(host, program):
    for end in check_bytes(host, host, SMALL + ["-n", 4], FAULTS, program):
        assert end.stderr == ""


@pytest.mark.parametrize("options", [[], ["--check"]], ids=["plain", "check"])
def test_thread_sanitizer_does_not_see_the_device_reach_memory(host, options):
    assert "ThreadSanitizer" not in host.run(["watch_memory"], options).stderr
