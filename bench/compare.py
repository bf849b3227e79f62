"""Measures raw UDP, other transports and softrvt in turn, and prints medians and ratios."""

import argparse
import collections
import json
import statistics
import subprocess
import sys
from typing import NamedTuple

import measure


class Target(NamedTuple):
    figure: str
    reference: str | None  # the figure is divided by this one
    relation: str
    bound: float


TARGETS = [
    Target("write_gbit", "udp_4k_gso_gbit", ">=", 0.75),
    Target("write_gbit", "write_no_tid_gbit", ">=", 1),
    Target("read_gbit", "udp_4k_gso_gbit", ">=", 0.65),
    Target("send_gbit", "udp_4k_gso_gbit", ">=", 0.65),
    Target("write_gbit_to_udp", None, ">=", 0.75),
    Target("write_gbit_to_no_tid", None, ">=", 1),
    Target("read_gbit_to_udp", None, ">=", 0.65),
    Target("send_gbit_to_udp", None, ">=", 0.65),
    Target("send_lat_us", "udp_half_rtt_us", "<=", 1.4),
    Target("send_lat_us", "ucx_tcp_lat_us", "<=", 1),
    Target("send_lat_us", "fi_tcp_lat_us", "<=", 1),
    Target("send_lat_us", "fi_rxd_lat_us", "<=", 1),
    Target("send_lat_to_udp", None, "<=", 1.4),
    Target("send_lat_to_ucx", None, "<=", 1),
    Target("turns_write_gbit_to_udp", None, ">=", 0.75),
    Target("turns_write_gbit_to_no_tid", None, ">=", 1),
    Target("turns_read_gbit_to_udp", None, ">=", 0.65),
    Target("turns_send_gbit_to_udp", None, ">=", 0.65),
    Target("turns_send_lat_to_udp", None, "<=", 1.4),
    Target("shm_write_to_ucx_tcp", None, ">=", 1.5),
    Target("shm_lat_to_ucx_tcp", None, "<=", 0.4),
    Target("write_list_mpps", "udp_64b_gso_mpps", ">=", 0.25),
    Target("write_single_mpps", "ucx_tcp_mpps", ">=", 2),
    Target("write_check_gbit", "write_gbit", ">=", 0.5),
    Target("read_check_gbit", "read_gbit", ">=", 0.5),
    Target("send_check_gbit", "send_gbit", ">=", 0.5),
    Target("adaptive_write_to_no_loss", None, ">=", 0.25),
    Target("adaptive_mean_lat_to_no_loss", None, "<=", 5),
    Target("busy_1000_qps_gbit", "busy_1_qp_gbit", ">=", 0.7),
    Target("busy_least_share", None, ">=", 0.5),
    Target("idle_bytes_per_qp", None, "<=", 4096),
    Target("idle_cpu_percent", None, "<=", 0.1),
    Target("idle_10000_qps_lat_to_udp", "idle_0_qps_lat_to_udp", "<=", 1.1),
    Target("incast_resent_percent", None, "<=", 1),
    Target("startup_added_ms", None, "<=", 30),
    Target("mpi_window_s", "mpi_window_tcp_s", "<=", 3),
    Target("replay_hour_asleep_s", None, "<=", 1),
    Target("replay_rping_seeds_per_s", None, ">=", 10),
    Target("replay_gib_virtual_s", "replay_gib_live_s", "<=", 10),
]

Samples = dict[str, list[float]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP",
                        help=f"any of {', '.join(measure.GROUPS)}; by default, all but "
                             f"{' and '.join(measure.ON_REQUEST)}")
    parser.add_argument("--repeat", type=int, default=5, metavar="N", help="rounds (5)")
    parser.add_argument("--json", metavar="FILE", help="also write every sample")
    parser.add_argument("--plot", metavar="FILE", help="measure loss too, and draw it as SVG")
    arguments = parser.parse_args()
    for group in set(arguments.groups) - measure.GROUPS.keys():
        parser.error(f"there is no group '{group}'")
    needs_host = arguments.groups[1:] or arguments.plot or arguments.json
    if "soft_roce" in arguments.groups and needs_host:
        parser.error("soft_roce runs in a guest: give no other group, --plot or --json")
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    if not arguments.groups:
        arguments.groups = [group for group in measure.GROUPS if group not in measure.ON_REQUEST]
    if arguments.plot and "loss" not in arguments.groups:
        arguments.groups.append("loss")
    return arguments


def print_report(samples: Samples) -> None:
    print(f"{'figure':28}{'median':>10}{'least':>10}{'most':>10}")
    for name, values in samples.items():
        print(f"{name:28}{statistics.median(values):10.3f}{min(values):10.3f}{max(values):10.3f}")
    measured = [target for target in TARGETS
                if target.figure in samples and target.reference in (None, *samples)]
    if measured:
        print(f"\n{'of the medians':50}{'value':>10}  target")
    for figure, reference, relation, bound in measured:
        value = statistics.median(samples[figure])
        if reference:
            value /= statistics.median(samples[reference])
        met = value >= bound if relation == ">=" else value <= bound
        name = f"{figure} / {reference}" if reference else figure
        print(f"{name:50}{value:10.2f}  {relation} {bound:<6}{'met' if met else 'MISSED'}")


def plot_loss(samples: Samples, path: str) -> None:
    script = """
        set terminal svg size 640,360 font 'sans-serif,13' background 'white'
        set logscale x; set yrange [0:]; set grid; set border 3; set tics nomirror
        set xlabel 'packets lost in each direction, %'; set ylabel 'goodput, Gbit/s'
        set xtics (%s)
        plot '-' with linespoints lw 2 pt 7 title 'TID RDMA WRITE', \\
             '-' with linespoints lw 2 pt 5 title 'RC WRITE (--no-tid)'
    """.replace("%s", ",".join(map(str, measure.LOSS_PERCENTS))).strip() + "\n"
    for name in ("tid", "no_tid"):
        for percent in measure.LOSS_PERCENTS:
            script += f"{percent} {statistics.median(samples[f'loss_{percent}%_{name}_gbit'])}\n"
        script += "e\n"
    with open(path, "wb") as file:
        subprocess.run(["gnuplot"], input=script.encode(), stdout=file, check=True)


def main() -> int:
    arguments = parse_arguments()
    samples: Samples = collections.defaultdict(list)
    failed = set()
    # Each round takes every figure, so that a drift in the machine's speed touches them alike.
    for number in range(1, arguments.repeat + 1):
        for group in arguments.groups:
            print(f"round {number} of {arguments.repeat}: {group}", file=sys.stderr)
            try:
                for name, value in measure.GROUPS[group]().items():
                    samples[name].append(value)
            except measure.Failed as error:
                print(error, file=sys.stderr)
                failed.add(group)
    print_report(samples)
    if arguments.json:
        with open(arguments.json, "w", encoding="utf-8") as file:
            json.dump({"version": 1, "samples": samples}, file, indent=1)
    if arguments.plot and "loss" not in failed:
        plot_loss(samples, arguments.plot)
    if failed:
        print(f"\nThese failed at least once: {', '.join(sorted(failed))}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
