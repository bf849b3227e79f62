"""Runs verbs_cases, the tests of the verbs surface, under the launcher."""

import re

import pytest

from tests.harness import run_pair


def test_every_case(host):
    process = host.run(["verbs_cases", "--gtest_filter=-SharedXrc.*"])
    assert len(process.stats) == 3, "each forked child has a device, and counters, of its own"


@pytest.mark.parametrize("options", [
    ["--no-offload", "--rcvbuf", "212992"],
    ["--roce", "--addr", "127.0.0.1"],
    ["--addr", "::1"],
], ids=" ".join)
def test_transfers_with_other_sockets(host, options):
    process = host.run(["verbs_cases", "--gtest_filter=Transfers.*:Multicast.*"], options)
    assert process.total("packets_sent") > 500


@pytest.mark.parametrize("options", [
    ["--loss", "5%", "--seed", 1], ["--virtual"], ["--check"],
], ids=str)
def test_special_memory(host, options):
    # These fault on purpose, which the checker would report.
    faulty = "*FollowsItsAddresses:*MappedLater:*AdviceIs*" if "--check" in options else ""
    host.run(["verbs_cases", f"--gtest_filter=Memory.*-{faulty}"], options)


@pytest.mark.parametrize("memory", ["--odp", "--odp --iodp --prefetch", "--dm"])
def test_special_memory_between_processes(host, memory):
    port = host.free_port()
    line = ["ibv_rc_pingpong", "-p", port, "-g", 0, "-n", 20, "-s", 16384, "-c", *memory.split()]
    pair = run_pair(host, line, host, line + ["127.0.0.1"], port, ["--loss", "5%", "--seed", 1])
    assert sum(end.total("retransmits") for end in pair) > 0
    assert "invalid data" not in pair[0].stdout


def test_the_checker_knows_device_memory(host):
    line = ["verbs_cases", "--gtest_also_run_disabled_tests", "--gtest_filter=*FreedDeviceMemory"]
    process = host.run(line, ["--check"], status=None)
    assert "[  PASSED  ] 1 test" in process.stdout
    assert "use-after-destroy" in process.stderr


@pytest.mark.parametrize("profile", ["e810", "hfi1", "rxe"])
def test_only_connectx_has_special_memory(host, profile):
    for memory, complaint in [("--odp", "isn't ODP capable"), ("--dm", "doesn't support dm")]:
        line = ["ibv_rc_pingpong", "-g", 0, memory]
        assert complaint in host.run(line, ["--profile", profile], status=1).stderr


@pytest.mark.parametrize("options", [["--loss", "5%", "--seed", 1], ["--virtual"], ["--check"]],
                         ids=str)
def test_xrc(host, options):
    host.run(["verbs_cases", "--gtest_filter=Xrc.*"], options)


@pytest.mark.parametrize("options", [["--loss", "5%", "--seed", 1], ["--check"]], ids=str)
def test_xrc_between_processes(host, options):
    port = host.free_port()
    line = ["ibv_xsrq_pingpong", "-p", port, "-g", 0, "-n", 20, "-s", 16384]
    pair = run_pair(host, line, host, line + ["127.0.0.1"], port, options)
    assert all("success" in end.stdout for end in pair)
    assert "--check" in options or sum(end.total("retransmits") for end in pair) > 0


@pytest.mark.parametrize("options", [
    [], ["--link", "shm"], ["--check"], ["--virtual", "--seeds", "1..10"],
    ["--virtual", "--seed", 1, "--verify"]], ids=str)
def test_rc_110_processes_share_an_xrc_domain(host, options):
    host.run(["verbs_cases", "--gtest_filter=SharedXrc.*"], options)


# The other cases await a NAK, which is sent only once.
@pytest.mark.parametrize("options", [["--seed", 1], ["--virtual", "--seeds", "1..20"]], ids=str)
def test_rc_110_shared_xrc_transfers_survive_loss(host, options):
    cases = "SharedXrc.OneQpFeeds*:SharedXrc.ReadsAndWrites*:SharedXrc.Atomics*"
    process = host.run(["verbs_cases", f"--gtest_filter={cases}"], ["--loss", "5%", *options])
    assert "[  PASSED  ] 3 tests" in process.stdout


def test_a_call_to_a_stopped_xrc_maker_times_out(host):
    line = ["verbs_cases", "--gtest_also_run_disabled_tests", "--gtest_filter=*AStoppedMaker*"]
    process = host.run(line, ["--virtual"])
    assert "[  PASSED  ] 1 test" in process.stdout and "does not answer" in process.stderr


def test_rc_110_taking_turns_costs_no_retransmission(host):
    line = ["verbs_cases", "--gtest_filter=SharedXrc.Atomics*:SharedXrc.Reads*"]
    process = host.run(line, ["--virtual"])
    assert process.total("packets_sent") > 256 and process.total("retransmits") == 0


@pytest.mark.parametrize("options", [[], ["--loss", "5%", "--seed", 1]], ids=str)
def test_xrc_with_several_clients(host, options):
    port = host.free_port()
    line = ["ibv_xsrq_pingpong", "-p", port, "-g", 0, "-n", 20, "-s", 16384]
    server = host.start([*line, "-c", 3], options)
    host.wait_for_port(server, port)
    clients = [host.start([*line, "127.0.0.1"], options) for _ in range(3)]
    assert all("success" in end.finish().stdout for end in [*clients, server])


@pytest.mark.parametrize("options, shared", [("", True), ("--host 1", False)])
def test_only_processes_of_one_host_share_an_xrc_domain(host, options, shared):
    holder = """
import os, subprocess, sys
import pyverbs.enums as verbs
from pyverbs.device import Context
from pyverbs.xrcd import XRCD, XRCDInitAttr

mask = verbs.IBV_XRCD_INIT_ATTR_FD | verbs.IBV_XRCD_INIT_ATTR_OFLAGS
attributes = XRCDInitAttr(mask, os.O_CREAT | os.O_EXCL, os.open("holder.py", os.O_RDONLY))
domain = XRCD(Context(name="softrvt0"), attributes)
sys.exit(subprocess.call(sys.argv[1:]))
"""
    (host.directory / "holder.py").write_text(holder)
    line = f"/usr/bin/python3 holder.py softrvt run {options} -- /usr/bin/python3 holder.py true"
    process = host.run(line.split(), ["-v"], status=int(shared))
    assert ("O_EXCL, and the file has a domain" in process.stderr) == shared


def test_the_checker_knows_xrc_domains(host):
    line = ["verbs_cases", "--gtest_also_run_disabled_tests", "--gtest_filter=Xrc.*ClosedDomain"]
    process = host.run(line, ["--check"], status=None)
    assert "[  PASSED  ] 1 test" in process.stdout
    assert "an XRC domain was used after it was destroyed" in process.stderr


@pytest.mark.parametrize("options, has_xrc", [
    (["--profile", "connectx"], True), (["--profile", "e810"], False),
    (["--profile", "hfi1"], False), (["--profile", "rxe"], False),
    (["--limit", "max_srq=0"], False)], ids=str)
def test_which_adapters_have_xrc(host, options, has_xrc):
    assert ("XRC" in host.run(["ibv_devinfo", "-v"], options).stdout.split()) == has_xrc
    host.run(["verbs_cases", "--gtest_filter=Xrc.WorksOnlyIfAdvertised"], options)


def test_replaced_pages_on_a_second_device(host):
    line = ["verbs_cases", "--gtest_filter=Memory.EachDevice*"]
    assert "SKIPPED" not in host.run(line, ["--devices", 2]).stdout


def test_verbose_gives_the_reason_for_a_refusal(host):
    line = ["verbs_cases", "--gtest_filter=Refusals.ModifyQp*"]
    reason = "going from INIT to RTR needs IBV_QP_RQ_PSN"
    assert reason in host.run(line, ["-v"]).stderr
    quiet = host.run(line).stderr
    assert reason not in quiet
    assert "give each side --addr" in quiet


def test_libraries_bring_nothing_else_into_the_process(host, prefix):
    def needs(library):
        table = host.execute(["objdump", "-p", prefix / "lib/softrvt" / library]).stdout
        names = {line.split()[1] for line in table.splitlines() if "NEEDED" in line}
        return {name.split(".")[0] for name in names if not name.startswith("ld-")}

    assert needs("libsoftrvt-shim.so") == {"libc"}
    assert needs("libsoftrvt.so") <= {"libc", "libm", "libisal"}
    provider = prefix / "lib/softrvt/libsoftrvt.so"
    assert host.execute(["nm", "--dynamic", "--defined-only", provider]).stdout == ""


def test_untested_rdma_core_gets_a_message_and_a_way_to_try(host, prefix):
    load = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    line = ["/usr/bin/python3", "-c", load, prefix.parent / "programs/libfuture.so",
            prefix / "lib/softrvt/libsoftrvt-rdmav98.so"]
    process = host.run(line)
    assert "private ABI 98) has not been tested" in process.stderr
    assert process.stdout == ""
    option = re.search(r"--[a-z-]+", process.stderr).group()
    assert host.run(line, [option]).stdout == "a driver registered\n"


def test_packets_longer_than_the_links_mtu_still_arrive(two_hosts):
    server, client = two_hosts(1500)
    assert re.search(r"active_mtu:\s+1024",
                     server.run(["ibv_devinfo"], ["--addr", server.address]).stdout)
    line = ["ibv_rc_pingpong", "-g", 0, "-m", 4096, "-s", 65536, "-n", 20, "-c"]
    run_pair(server, line, client, line + [server.address], 18515)
