"""Large programs that people run on adapters, as docs/clients.md starts them."""

import json
import random
import socket

import pytest

from tests.harness import run_pair
from tests.harness.stock import build_mpi_program

pytestmark = pytest.mark.parametrize("faults", [[], ["--loss", "1%", "--seed", 1]],
                                     ids=["clean", "loss"])


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(host, faults, verb):
    port = host.free_port()
    line = ["fio", "--name=job", "--ioengine=rdma", f"--port={port}", "--bs=64k", "--size=8m"]
    client = line + ["--rw=write", "--hostname=127.0.0.1", f"--verb={verb}"]
    # fio asks for no RNR retries, so its server must have every receive posted in time.
    server = line + ["--rw=read", "--iodepth=128"]
    pair = run_pair(host, server, host, client, port, faults, "rdma_cm")
    assert pair[verb == "read"].total("bytes_received") >= 8 << 20


def test_librpma(host, faults):
    port = host.free_port()
    line = ["rpma_check", port]
    for end in run_pair(host, line, host, line + ["c"], port, faults, "rdma_cm"):
        assert end.total("bytes_received") >= 1 << 20


def test_mpich(host, faults):
    source = "tests/programs/rdma_cm/mpi_check.c"
    program = build_mpi_program(host, source, "mpi_check", "mpicc.mpich")
    job = host.run(["mpirun.mpich", "-n", 2, program], faults,
                   env={"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "rc_verbs,ud_verbs,self",
                        "UCX_RC_TIMEOUT": "20ms"})
    assert job.stdout.count("is right") == 2
    assert sum(line["bytes_received"] >= 4 << 20 for line in job.stats) == 2


class Guest:
    """A diskless machine under QEMU, and its monitor."""

    def __init__(self, host, name, faults, arguments):
        path = host.directory / name
        self.process = host.start(["qemu-system-x86_64", "-accel", "tcg", "-m", 64, "-nodefaults",
                                   "-display", "none", "-qmp", f"unix:{path},server,nowait",
                                   *arguments], faults)
        monitor = socket.socket(socket.AF_UNIX)
        monitor.settimeout(120)
        self.process.wait_until(lambda: monitor.connect_ex(str(path)) == 0, "monitor")
        self.lines = monitor.makefile("rw")
        self.lines.readline()
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.lines, flush=True)
        while "event" in (reply := json.loads(self.lines.readline())):
            pass
        return reply["return"]


@pytest.mark.parametrize("pin_all", [False, True], ids=["chunks", "pin_all"])
def test_qemu_migrates_a_running_guest(host, faults, pin_all):
    memory = random.Random(1).randbytes(16 << 20)
    (host.directory / "before").write_bytes(memory)
    (host.directory / "before").chmod(0o644)
    uri = f"rdma:127.0.0.1:{host.free_port()}"
    target = Guest(host, "target", faults, ["-incoming", uri])
    source = Guest(host, "source", faults,
                   ["-device", "loader,file=before,addr=0x1000000,force-raw=on"])
    source.ask("migrate-set-capabilities",
               capabilities=[{"capability": "rdma-pin-all", "state": pin_all}])
    source.ask("migrate", uri=uri)
    source.process.wait_until(
        lambda: source.ask("query-migrate")["status"] in ("completed", "failed"), "end")
    assert source.ask("query-migrate")["status"] == "completed"
    target.process.wait_until(lambda: target.ask("query-status")["running"], "running guest")
    target.ask("pmemsave", val=0x1000000, size=len(memory), filename="after")
    assert (host.directory / "after").read_bytes() == memory
    for guest in (source, target):
        guest.ask("quit")
    assert target.process.finish().total("bytes_received") >= len(memory)
