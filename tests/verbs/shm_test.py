"""The device over shared memory."""

import os
import pathlib
import signal
import time

import pytest

from tests.harness import run_pair

FAULTS = ["--loss", "2%", "--dup", "1%", "--reorder", "1%", "--corrupt", "1%", "--seed", "5"]
LINK = ["--link", "shm"]


def check_bytes(host, options):
    port = host.free_port()
    line = ["byte_check", "-p", port, "-t", 12]
    client_line = line + ["-n", 8, "-m", 4 << 20, host.address]
    return run_pair(host, line + ["-b", host.address], host, client_line, port, LINK + options)


def start_rping(host, role, port, options=LINK):
    line = ["stdbuf", "-oL", "rping", role, "-v", "-a", host.address, "-p", port]
    process = host.spawn(["softrvt", "run", *options, "--", *line])
    if role == "-s":
        host.wait_for_port(process, port, "rdma_cm")
    return process


def rings_of(process):
    return pathlib.Path(f"/proc/{process.popen.pid}/maps").read_text().count("softrvt-ring")


@pytest.mark.parametrize("options", [[], ["--rcvbuf", "64KiB"]], ids=["default", "small"])
def test_every_byte_arrives_under_faults(host, options):
    for process in check_bytes(host, FAULTS + options):
        assert process.total("packets_dropped_by_fault") > 0
        assert process.total("retransmits") > 0


def test_each_transport_and_progress(host):
    host.run(["verbs_cases", "--gtest_filter=Transfers.*:Channels.*:Progress.*"], LINK)


def test_hosts_failures_traces_and_captures(host):
    line = "rping -a 127.1.0.1 -C 100 -V"
    script = (f"softrvt run --host 1 {line} -s & softrvt run --host 2 {line} -c && wait $!")
    options = ["--fault", "partition 1 from 2 after 20th write for 100ms",
               "--trace", "trace", "--pcap", "capture"]
    process = host.run(["sh", "-c", script], LINK + options)
    assert process.total("packets_dropped_by_fault") > 0
    assert "partition 1 from 2" in host.execute(["softrvt", "trace", "trace"]).stdout
    assert (host.directory / "capture").stat().st_size > process.total("bytes_sent") / 2


def test_the_checker_finds_nothing_in_a_correct_program(host):
    check_bytes(host, ["--check"])


def test_a_killed_peer_is_noticed_and_leaves_nothing(host):
    port = host.free_port()
    server = host.spawn(["softrvt", "run", *LINK, "stdbuf", "-oL", "rping", "-s", "-P", "-p", port])
    host.wait_for_port(server, port, "rdma_cm")
    stopped = start_rping(host, "-c", port)
    stopped.wait_for_output("ping data")  # rping's server takes one request at a time
    killed = start_rping(host, "-c", port)
    killed.wait_for_output("ping data")
    assert rings_of(server) == 4
    stopped.signal(signal.SIGSTOP)
    killed.signal(signal.SIGKILL)
    host.run(["rping", "-c", "-a", host.address, "-p", port, "-C", 100, "-V"], LINK)
    stopped.signal(signal.SIGKILL)
    server.wait_until(lambda: rings_of(server) == 0, "release of the rings")


def test_an_idle_process_sleeps(host):
    port = host.free_port()
    options = [*LINK, "--never-give-up"]
    server, client = start_rping(host, "-s", port, options), start_rping(host, "-c", port, options)
    client.wait_for_output("ping data")
    client.signal(signal.SIGSTOP)

    def ticks():
        fields = pathlib.Path(f"/proc/{server.popen.pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14])

    before = ticks()
    time.sleep(1)
    assert ticks() - before < os.sysconf("SC_CLK_TCK") / 10


@pytest.mark.parametrize("links", [("shm", "udp"), ("udp", "shm")], ids=str)
def test_both_ends_are_told_if_their_links_differ(host, links):
    port = host.free_port()
    server = start_rping(host, "-s", port, ["--link", links[0]])
    client = start_rping(host, "-c", port, ["--link", links[1]])
    for end, link in zip((server, client), links):
        end.wait_for_output(f"uses --link {link}, and cannot reach its peer")
    client.wait_for_output("RDMA_CM_EVENT_REJECTED")


def test_it_excludes_another_machine(host):
    line = ["softrvt", "run", *LINK, "--addr", "127.0.0.1", "true"]
    assert "excludes --addr" in host.execute(line, status=2).stderr
