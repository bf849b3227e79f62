"""Stock programs as shell scripts that start both ends, and ways to run them."""

import re
import shlex

from tests.harness.stock import build_mpi_program, ucx_perftest


def pair(server, client=None):
    return f"{server} & sleep 1; {client or server + ' 127.0.0.1'} && wait $!"


UCX = "UCX_TLS=rc_verbs,ud_verbs,self"
UCX_PERFTEST = " ".join([UCX, *ucx_perftest()])
FIO = "fio --ioengine=rdma --port=8998 --bs=64k --size=8m --iodepth=4"
STOCK = {
    "pingpong": pair("ibv_rc_pingpong -g 0 -n 200"),
    "pingpong-events": pair("ibv_rc_pingpong -g 0 -n 200 -e"),
    "rping": pair("rping -s -a 127.0.0.1 -C 50 -V", "rping -c -a 127.0.0.1 -C 50 -vV"),
    "write-bw": pair("ib_write_bw -F -n 200"),
    "send-lat": pair("ib_send_lat -F -R -n 200"),
    "write-lat": pair("ib_write_lat -F -n 200"),
    "ucx": pair(UCX_PERFTEST, f"{UCX_PERFTEST} 127.0.0.1 -t tag_lat -n 200 -w 10"),
    "libfabric": pair("fi_pingpong -p verbs -e msg -I 200 -S 1024 -c"),
    "fio": pair(f"{FIO} --name=server --rw=read",
                f"{FIO} --name=client --rw=write --verb=write --hostname=127.0.0.1"),
    "mpi": "mpirun -n 4 --oversubscribe --mca pml ucx --mca btl self --mca pml_ucx_tls any "
           f"--mca pml_ucx_devices any -x {UCX} ./mpi_check",
}
FLAP = ["--fault", "port down at 10ms for 800ms"]


def run_stock(host, name, options=(), seed=1):
    if name == "mpi" and not (host.directory / "mpi_check").exists():
        build_mpi_program(host, "tests/programs/rdma_cm/mpi_check.c", "mpi_check")
    return host.run(["sh", "-c", STOCK[name]],
                    ["--virtual", "--loss", "1%", "--seed", seed, *options])


def sweep(host, seeds, options, argv, status=0, timeout=120):
    line = ["softrvt", "run", "--virtual", "--seeds", seeds, *options, "--", *argv]
    return host.execute(line, status, timeout)


def printed_commands(process):
    return [shlex.split(line) for line in re.findall("^  (softrvt run .*)", process.stderr, re.M)]
