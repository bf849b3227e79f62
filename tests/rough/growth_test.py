"""Ten times the work costs about ten times the instructions and the memory.

Instructions are counted by valgrind, so the machine's speed and load do not matter.
"""

import re

import pytest

MOST_GROWTH = 15  # room for a logarithm, and for a container that has just doubled
MEMORY_NOISE_KIB = 512
COUNT_INSTRUCTIONS = ["valgrind", "--tool=cachegrind", "--cache-sim=no",
                      "--cachegrind-out-file=/dev/null"]
PATIENT = ["--min-ack-timeout", "60s"]  # or valgrind's slowness would add retransmissions
REPORT_PEAK_MEMORY = ["time", "--format=peak KiB: %M"]


def number_after(label, process):
    return int(re.search(rf"{label}: +([\d,]+)", process.stderr)[1].replace(",", ""))


def assert_linear(usual, run):
    """`run(size, meter)` does that much work with `meter` in front of the program."""
    def growth(meter, label, noise=0):
        fixed, once, tenfold = (number_after(label, run(size, meter))
                                for size in (1, usual, 10 * usual))
        return (tenfold - fixed) / (max(once - fixed, 0) + noise)

    assert 5 < growth(COUNT_INSTRUCTIONS, r"I +refs") < MOST_GROWTH
    assert growth(REPORT_PEAK_MEMORY, "peak KiB", MEMORY_NOISE_KIB) < MOST_GROWTH


@pytest.mark.parametrize("options", [[], ["--check"]], ids=str)
@pytest.mark.parametrize("case, usual", [("many-connections", 200), ("many-requests", 500)])
def test_the_provider(host, case, usual, options):
    assert_linear(usual, lambda size, meter: host.run(
        [*meter, "rough", case, size], [*PATIENT, *options]))


def test_deregistering_regions_in_use(host):
    assert_linear(200, lambda size, meter: host.run(
        [*meter, "rough", "many-deregistrations", size], PATIENT))


def scenario(host, pairs, requests):
    path = host.directory / f"{pairs}x{requests}.toml"
    path.write_text("version = 1\n" + "".join(f"""
        [[qp]]
        name = "pair{pair}"
        mtu = 256
        [[work]]
        qp = "pair{pair}"
        op = "send"
        size = 600
        count = {requests}
        """ for pair in range(pairs)))
    return path


def test_the_simulator_with_many_requests(host):
    assert_linear(500, lambda size, meter: host.execute(
        [*meter, "softrvt", "sim", scenario(host, 1, size), "--loss", "1%"]))


def test_the_simulator_with_many_pairs(host):
    assert_linear(100, lambda size, meter: host.execute(
        [*meter, "softrvt", "sim", scenario(host, size, 2), "--loss", "1%"]))


@pytest.mark.parametrize("entry", [
    '[[qp]]\nname = "pair{next}"\nreuses = "pair{this}"\n'
    '[[work]]\nqp = "pair{next}"\nop = "send"\nsize = 8\n',
    '[[work]]\nqp = "pair0"\nop = "bind"\nsize = 8\nwindow = {next}\n'
    '[[work]]\nqp = "pair0"\nop = "local-inv"\nwindow = {next}\n',
], ids=["reuses", "windows"])
def test_the_simulator_with_entries_that_refer_to_earlier_ones(host, entry):
    def run(size, meter):
        path = scenario(host, 1, 1)
        path.write_text(path.read_text().rstrip(" ") +
                        "".join(entry.format(this=i, next=i + 1) for i in range(size)))
        return host.execute([*meter, "softrvt", "sim", path])

    assert_linear(500, run)


@pytest.mark.parametrize("output", [[], ["--html", "page.html"]], ids=str)
def test_the_trace_viewer(host, output):
    def view(size, meter):
        host.execute(["softrvt", "sim", scenario(host, 1, size), "--trace", f"{size}.jsonl"])
        return host.execute([*meter, "softrvt", "trace", f"{size}.jsonl", *output])

    assert_linear(50, view)
