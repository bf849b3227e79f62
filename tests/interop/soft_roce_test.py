"""Our device against Linux Soft-RoCE, in one boot of a virtual machine. Needs root."""

import os
import pathlib
import shlex
import shutil
import subprocess
import time
import types

import pytest

from tests.conformance.results import conform
from tests.harness.host import AS_USER
from tests.interop.wire import dissect

HERE = pathlib.Path(__file__).parent
PYTHON = ["/usr/bin/python3", "-IS"]
LOSS = ["--loss", "2%", "--seed", "3"]
# An emulated guest can stand still for longer than eight of the programs' ACK timeouts.
PATIENT = ["--min-ack-timeout", "250ms"]

RELIABLE = {
    "rc_pingpong": "ibv_rc_pingpong -g {gid} -p {port} -n 60 -s 9000 -c",
    "send": "ib_send_bw -F -x {gid} -p {port} -n 240 -s 16384 -t 16",
    "write": "ib_write_bw -F -x {gid} -p {port} -n 240 -s 16384 -t 16",
    "read": "ib_read_bw -F -x {gid} -p {port} -n 200 -s 16384 -t 16 -o 16",
    "atomic": "ib_atomic_bw -F -x {gid} -p {port} -n 200 -t 16 -o 16",
    "rping": "rping {role} -a {server} -p {port} -C 30 -S 5000 -V",
    "byte_check": "byte_check -g {gid} -p {port} -b {server} -n 3 -m 300000",
}
UNRELIABLE = {"ud_pingpong": "ibv_ud_pingpong -g {gid} -p {port} -n 60 -c"}
PROGRAMS = RELIABLE | UNRELIABLE


@pytest.fixture(scope="session")
def machine(prefix):
    """The running guest: a process in its network namespace, and a capture of its link."""
    assert os.geteuid() == 0, "rxe-guest needs root"
    share = prefix.parent / "guest"
    share.mkdir()
    shell = shutil.copy(HERE / "guest_shell.py", share)
    pid_file, capture, log = share / "pid", share / "link.pcap", share / "log"
    path = f"{prefix}/bin:{prefix.parent}/programs:{os.environ['PATH']}"
    with log.open("w") as output:
        guest = subprocess.Popen(
            [HERE.absolute() / "rxe-guest", "--mtu", "4200", "--timeout", "1500", "--share", share,
             "--pcap", capture, "--guest", shlex.join(PYTHON + [shell]) + " serve $RXE_GUEST",
             "--ready", "ss -Hltn | grep -q .",
             "--host", "echo $$ >$RXE_SHARE/new; mv $RXE_SHARE/{new,pid}; exec sleep 1500"],
            stdout=output, stderr=output, cwd="/",
            env={"HOME": os.path.expanduser("~root"), **os.environ, "PATH": path})
    try:
        while not pid_file.exists():
            assert guest.poll() is None, log.read_text()
            time.sleep(0.2)
        enter = ["nsenter", "--net", f"--target={pid_file.read_text().strip()}"]
        yield types.SimpleNamespace(enter=enter, shell=shell, capture=capture)
    finally:
        guest.terminate()
        guest.wait()


@pytest.fixture
def ours(new_host, machine):
    host = new_host()
    host.enter_with(machine.enter + AS_USER, "198.51.100.1", "2001:db8::1")
    return host


@pytest.fixture
def rxe(new_host, machine):
    host = new_host()
    host.enter_with(machine.enter + PYTHON + [machine.shell, "call", "198.51.100.2"],
                    "198.51.100.2", "2001:db8::2")
    return host


def exchange(ours, rxe, program, we_serve, options=(), ipv6=False):
    """Runs one end on each device, and returns ours."""
    def address_of(host):
        return host.address6 if ipv6 else host.address

    server, client = (ours, rxe) if we_serve else (rxe, ours)
    port = ours.free_port()
    uses_cm = program == "rping"

    def start(host):
        argv = PROGRAMS[program].format(
            gid=0 if host is ours else 2 if ipv6 else 1, port=port,
            role="-s" if host is server else "-c",
            server=address_of(server) if uses_cm else server.address).split()
        if host is client and not uses_cm:
            argv.append(server.address)
        if host is rxe:
            # Soft-RoCE can hang when it retries a fenced request (docs/roce.md).
            return rxe.spawn(argv + ["-F"] if program == "byte_check" else argv)
        return ours.start(argv, ["--roce", "--addr", address_of(ours), *PATIENT, *options])

    ends = {server: start(server)}
    if not uses_cm:
        server.wait_for_port(ends[server], port)
    elif we_serve:
        ours.wait_for_port(ends[ours], 4791, "udp")
    else:
        query = ["rdma", "resource", "show", "cm_id"]
        ends[rxe].wait_until(lambda: "LISTEN" in rxe.execute(query).stdout, "a listener")
    ends[client] = start(client)
    for end in (ends[client], ends[server]):
        end.finish(timeout=90)
        assert "mismatch" not in end.stdout + end.stderr and "invalid data" not in end.stdout
    assert ends[ours].total("packets_received") > 0
    return ends[ours]


either_role = pytest.mark.parametrize("we_serve", [True, False], ids=["server", "client"])


@either_role
@pytest.mark.parametrize("program", PROGRAMS)
def test_program(ours, rxe, program, we_serve):
    end = exchange(ours, rxe, program, we_serve)
    assert end.total("tid_write_segments") + end.total("tid_read_segments") == 0  # TID-99


@either_role
@pytest.mark.parametrize("program", RELIABLE)
def test_program_with_loss(ours, rxe, program, we_serve):
    assert exchange(ours, rxe, program, we_serve, LOSS).total("packets_dropped_by_fault") > 0


@pytest.mark.parametrize("program, we_serve", [
    ("byte_check", True), ("ud_pingpong", False), ("rping", True), ("rping", False)])
def test_over_ipv6(ours, rxe, program, we_serve):
    exchange(ours, rxe, program, we_serve, ipv6=True)


def test_our_packets_as_they_were_on_the_link(ours, rxe, machine):  # RC-01, RC-05
    exchange(ours, rxe, "write", we_serve=False)
    packets = dissect(machine.capture, f"ip.src == {ours.address} || ipv6.src == {ours.address6}")
    assert not [packet for packet in packets if packet.complaint or packet.opcode is None]
    assert {packet.port for packet in packets} == {4791}
    # Soft-RoCE checked the ICRC of each, so it was right for these IDs too.
    assert {0, 1, 2} <= {packet.ip_id for packet in packets}, "segmentation offload was not used"


def test_conformance_suite(ours, rxe):
    results = conform(ours, rxe.spawn(["softrvt-agent", "--once", f"{rxe.address}:0"]), timeout=600)
    assert results.failed <= {"rc/errors/errors-are-solicited"}  # a real bug of Soft-RoCE's
    assert len(results.passed) > 60
    assert results.differs >= {
        "field-reports/08-silent-peer",
        "field-reports/16-only-polling-frees-slots",
        "field-reports/17-drain-with-markers",
        "rc/errors/send-longer-than-the-receive",
    }
