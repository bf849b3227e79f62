"""Takes one round's figures. Every function returns {name: value}, with the unit in the name."""

import collections
import json
import pathlib
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence

Figures = dict[str, float]

MEBIBYTE = 1 << 20
PATIENCE_SECONDS = 120
BANDWIDTH_PASSES = 3
LATENCY_PASSES = 5


class Failed(Exception):
    pass


class Uncalibrated(Failed):
    """perftest could not time its clock, and then prints zeros and exits with success."""


def output_of(argv: Sequence[str]) -> str:
    try:
        result = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise Failed(str(error)) from None
    if result.returncode != 0:
        raise Failed(f"{' '.join(argv)} failed:\n{result.stdout}{result.stderr}")
    if "Correlation coefficient" in result.stderr:
        raise Uncalibrated(f"{' '.join(argv)} could not time its clock")
    return result.stdout


def free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def result_row(server: Sequence[str], client: Sequence[str], port: str) -> list[str]:
    """Runs a server and its client, and returns the client's last line that starts with a digit."""
    with subprocess.Popen(server, stdout=subprocess.DEVNULL) as process:
        try:
            while not output_of(["ss", "-Hltn", f"sport = :{port}"]):
                if process.poll() is not None:
                    raise Failed(f"{' '.join(server)} ended before it listened")
                time.sleep(0.02)
            output = output_of(client)
        finally:
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.terminate()
    rows: list[str] = re.findall(r"^ *\d.*", output, re.MULTILINE)
    if not rows:
        raise Failed(f"{' '.join(client)} printed no result:\n{output}")
    return rows[-1].split()


def named_figures(*argv: str) -> Figures:
    return {name: float(value) for name, value in map(str.split, output_of(argv).splitlines())}


def perftest_row(line: str, retries: int = 4) -> list[str]:
    port = free_port()
    argv = [*line.split(), "-F", "-p", port]
    try:
        return result_row(argv, [*argv, "127.0.0.1"], port)
    except Uncalibrated:
        if retries == 0:
            raise
        return perftest_row(line, retries - 1)


def perftest(line: str, options: str = "") -> list[str]:
    return perftest_row(f"softrvt run {options} -- {line}")


def gbit(line: str, options: str = "", seconds: int = 2) -> float:
    return float(perftest(f"{line} -D {seconds} --report_gbits", options)[3])


def medians(samples: dict[str, list[float]]) -> Figures:
    return {name: statistics.median(values) for name, values in samples.items()}


def bandwidth() -> Figures:
    """Each short run stands between two of raw UDP, and is divided by their mean."""
    def glance() -> float:
        return named_figures("udp_floor", "--glance")["udp_4k_gso_gbit"]

    samples: dict[str, list[float]] = collections.defaultdict(list)
    before = glance()
    for _ in range(BANDWIDTH_PASSES):
        for name, verb, options in [("write", "write", ""), ("write_no_tid", "write", "--no-tid"),
                                    ("read", "read", ""), ("send", "send", "")]:
            figure = gbit(f"ib_{verb}_bw -s {MEBIBYTE}", options, seconds=1)
            after = glance()
            samples[f"{name}_gbit"].append(figure)
            samples[f"{name}_gbit_to_udp"].append(figure / statistics.mean([before, after]))
            before = after
        samples["write_gbit_to_no_tid"].append(
            samples["write_gbit"][-1] / samples["write_no_tid_gbit"][-1])
    return medians(samples)


def latency() -> Figures:
    """Each SEND run stands between two of raw UDP. UCX, the closest peer, follows them."""
    def ping() -> float:
        return named_figures("udp_floor", "--ping")["udp_half_rtt_us"]

    def microseconds(verb: str) -> float:
        return float(perftest(f"ib_{verb}_lat -s 64 -n 20000")[4])

    samples: dict[str, list[float]] = collections.defaultdict(list)
    for _ in range(LATENCY_PASSES):
        before, figure, after = ping(), microseconds("send"), ping()
        samples["send_lat_us"].append(figure)
        samples["send_lat_to_udp"].append(figure / statistics.mean([before, after]))
        samples["send_lat_to_ucx"].append(figure / ucx_latency())
    return medians(samples) | {"write_lat_us": microseconds("write")}


def rate() -> Figures:
    return {"write_list_mpps": float(perftest("ib_write_bw -s 64 -D 2 -l 32")[4]),
            "write_single_mpps": float(perftest("ib_write_bw -s 64 -D 2")[4])}


def check() -> Figures:
    return {f"{verb}_check_gbit": gbit(f"ib_{verb}_bw -s {MEBIBYTE}", "--check")
            for verb in ("write", "read", "send")}


def scale() -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        stats = pathlib.Path(folder, "stats.json")
        output_of(["softrvt", "run", "--stats", str(stats), "--", "many_qps", "incast"])
        senders = [json.loads(line) for line in stats.read_text().splitlines()]
    resent = sum(s["retransmits"] for s in senders) / sum(s["packets_sent"] for s in senders)
    return ({"incast_resent_percent": 100 * resent}
            | named_figures("softrvt", "run", "--", "many_qps", "busy")
            | named_figures("prlimit", "--nofile=1024", "softrvt", "run", "--", "many_qps", "idle"))


def startup() -> Figures:
    def milliseconds(*argv: str) -> float:
        start = time.perf_counter()
        subprocess.run(argv, capture_output=True)  # with no device, ibv_devinfo fails
        return (time.perf_counter() - start) * 1000

    output_of(["softrvt", "run", "ibv_devinfo"])
    added = [milliseconds("softrvt", "run", "ibv_devinfo") - milliseconds("ibv_devinfo")
             for _ in range(20)]
    return {"startup_added_ms": statistics.median(added)}


def replay() -> Figures:
    def seconds(options: str, server: str, client: str) -> float:
        script = f"{server} & sleep 0.1; {client} && wait $!"
        start = time.perf_counter()
        output_of(["softrvt", "run", *options.split(), "--", "sh", "-c", script])
        return time.perf_counter() - start

    seeds = 50
    rping = "rping -a 127.0.0.1 -C 10"
    # Older releases of rping have a race on their way out, which a sweep finds: status 255.
    server, client = (f"({rping} {role} || [ $? = 255 ])" for role in ("-s", "-c"))
    sweep = seconds(f"--virtual --loss 1% --seeds 1..{seeds} -j 2", server, client)

    def gibibyte(options: str) -> float:
        """Less a run that sends next to nothing: perftest takes long to calibrate its clock."""
        def writes(count: int) -> float:
            line = f"ib_write_bw -F -s {MEBIBYTE} -n {count} -p {free_port()}"
            return seconds(options, line, f"{line} 127.0.0.1")
        return writes(1024 + 5) - writes(5)

    return {"replay_hour_asleep_s": seconds("--virtual", "sleep 3600", "true"),
            "replay_rping_seeds_per_s": seeds / sweep,
            "replay_gib_virtual_s": gibibyte("--virtual"),
            "replay_gib_live_s": gibibyte("")}


def ucx_row(test: str, size: int, count: int, transport: str = "tcp") -> list[str]:
    port = free_port()
    server = ["env", f"UCX_TLS={transport}", "UCX_NET_DEVICES=lo", "ucx_perftest", "-p", port]
    usage = subprocess.run(["ucx_perftest", "-h"], capture_output=True, text=True)
    if "MPI mode" in usage.stdout + usage.stderr:  # it would expect mpirun
        server += ["-P", "0"]
    client = f"-f -t {test} -s {size} -n {count} -w 100 127.0.0.1"
    return result_row(server, server + client.split(), port)


def ucx_latency(transport: str = "tcp") -> float:
    return float(ucx_row("tag_lat", 64, 20000, transport)[1])


def ucx_gbit(transport: str = "tcp") -> float:
    return float(ucx_row("tag_bw", MEBIBYTE, 2000, transport)[5]) * MEBIBYTE * 8 / 1e9


def ucx() -> Figures:
    return {"ucx_tcp_lat_us": ucx_latency(), "ucx_tcp_gbit": ucx_gbit(),
            "ucx_tcp_mpps": float(ucx_row("tag_bw", 64, 200000)[7]) / 1e6}


def mpi() -> Figures:
    """Four ranks, which are more than the cores."""
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/one_sided"
        source = pathlib.Path(__file__).with_name("one_sided.c")
        output_of(["mpicc", "-O2", str(source), "-o", program])

        def seconds(variables: str) -> float:
            line = (f"softrvt run --isolate -- env {variables} mpirun --allow-run-as-root -n 4 "
                    "--oversubscribe --mca pml ucx --mca osc ucx --mca btl self "
                    "--mca pml_ucx_tls any --mca pml_ucx_devices any")
            return float(re.findall(r"seconds (\S+)", output_of([*line.split(), program]))[0])

        verbs = "UCX_TLS=rc_verbs,ud_verbs,self"
        return {"mpi_window_tcp_s": seconds("UCX_TLS=tcp,self"),
                "mpi_window_s": seconds(verbs),
                "mpi_window_short_queues_s": seconds(f"{verbs} UCX_IB_RX_QUEUE_LEN=256")}


def shm() -> Figures:
    """--link shm, with UCX over TCP just before it and UCX's own shared memory just after."""
    tcp_gbit, write_gbit = ucx_gbit(), gbit(f"ib_write_bw -s {MEBIBYTE}", "--link shm", seconds=1)
    sm_gbit, tcp_us = ucx_gbit("sm"), ucx_latency()
    send_us = float(perftest("ib_send_lat -s 64 -n 20000", "--link shm")[4])
    sm_us = ucx_latency("sm")
    return {"shm_write_gbit": write_gbit, "shm_send_lat_us": send_us,
            "ucx_sm_gbit": sm_gbit, "ucx_sm_lat_us": sm_us,
            "shm_write_to_ucx_tcp": write_gbit / tcp_gbit, "shm_lat_to_ucx_tcp": send_us / tcp_us,
            "shm_write_to_ucx_sm": write_gbit / sm_gbit, "shm_lat_to_ucx_sm": send_us / sm_us}


def libfabric() -> Figures:
    def microseconds(endpoint: str, size: int, count: int) -> float:
        port = free_port()
        line = f"fi_pingpong {endpoint} -S {size} -I {count}".split()
        return float(result_row(line + ["-B", port], line + ["-P", port, "127.0.0.1"], port)[6])

    figures = {}
    for name, endpoint in [("tcp", "-p tcp -e msg"), ("rxd", "-p udp;ofi_rxd -e rdm")]:
        figures[f"fi_{name}_lat_us"] = microseconds(endpoint, 64, 20000)
        figures[f"fi_{name}_gbit"] = MEBIBYTE * 8 / microseconds(endpoint, MEBIBYTE, 100) / 1e3
    return figures


def soft_roce() -> Figures:
    """The same lines on the kernel's rxe0, and on softrvt, inside tests/interop/rxe-guest."""
    figures = {}
    for name, template in [("rxe", "{} -d rxe0 -x 1"), ("guest", "softrvt run -- {}")]:
        def row(line: str) -> list[str]:
            return perftest_row(template.format(line))

        for verb in ("write", "read", "send"):
            line = f"ib_{verb}_bw -s {MEBIBYTE} -t 16 -D 4 --report_gbits"
            figures[f"{name}_{verb}_gbit"] = float(row(line)[3])
        figures[f"{name}_send_lat_us"] = float(row("ib_send_lat -s 64 -n 2000")[4])
        figures[f"{name}_write_single_mpps"] = float(row("ib_write_bw -s 64 -D 4")[4])
    return figures


def recovery() -> Figures:
    """Adaptive recovery at 1% loss, and the same line with none just before it."""
    lossy = "--loss 1% --recovery adaptive"
    stream, ping = f"ib_write_bw -s {MEBIBYTE} -t 16", "ib_send_lat -s 64 -n 20000"
    clean_gbit, lossy_gbit = gbit(stream, seconds=1), gbit(stream, lossy, seconds=1)
    clean_us, lossy_us = float(perftest(ping)[5]), float(perftest(ping, lossy)[5])
    return {"adaptive_write_gbit": lossy_gbit,
            "adaptive_write_to_no_loss": lossy_gbit / clean_gbit,
            "adaptive_mean_lat_us": lossy_us,
            "adaptive_mean_lat_to_no_loss": lossy_us / clean_us}


LOSS_PERCENTS = [0.01, 0.03, 0.1, 0.3, 1, 2, 5]


def loss() -> Figures:
    return {f"loss_{percent}%_{name}_gbit":
            gbit(f"ib_write_bw -s {MEBIBYTE} -t 16", f"--loss {percent}% --seed 7 {option}")
            for percent in LOSS_PERCENTS for name, option in [("tid", ""), ("no_tid", "--no-tid")]}


GROUPS: dict[str, Callable[[], Figures]] = {
    "floor": lambda: named_figures("udp_floor"),
    "breakdown": lambda: named_figures("softrvt", "run", "--", "breakdown"),
    **{group.__name__: group
       for group in [ucx, mpi, libfabric, bandwidth, latency, shm, rate, check, scale, startup,
                     recovery, replay, loss, soft_roce]},
}
ON_REQUEST = ["loss", "soft_roce"]
