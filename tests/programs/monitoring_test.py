"""ibstat, ibstatus, the `rdma` tool and the counters in sysfs."""

import json
import re

import pytest

VIRTUAL = ["--virtual", "--seed", 1]
PORT = "/sys/class/infiniband/softrvt0/ports/1"
# It ends once the server has, so that no packet is still to be counted.
PINGPONG = """
ibv_rc_pingpong -g 0 -n 50 -s 1000 -m 1024 >/dev/null &
until ss -Hltn | grep -q :18515; do sleep 0.05; done
ibv_rc_pingpong -g 0 -n 50 -s 1000 -m 1024 127.0.0.1 >/dev/null
wait $!
"""
# Holds one of each resource while it runs a command.
HOLDER = """
import os, subprocess, sys
import pyverbs.enums as verbs
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

context = Context(name="softrvt0")
pd, cq = PD(context), CQ(context, 33)
mr = MR(pd, 1234, verbs.IBV_ACCESS_LOCAL_WRITE)
srq = SRQ(pd, SrqInitAttr(SrqAttr()))
attributes = QPAttr(port_num=1)
attributes.sq_psn = 77
qp = QP(pd, QPInitAttr(qp_type=verbs.IBV_QPT_UD, scq=cq, rcq=cq, srq=srq, cap=QPCap()), attributes)
print(os.getpid(), qp.qp_num, mr.lkey, flush=True)
subprocess.run(sys.argv[1], shell=True, check=True)
"""


def output(host, script, options=()):
    run = host.run(["bash", "-ec", script], options)
    assert run.stderr == ""
    return run.stdout.replace("\n]", "]")  # some releases of `rdma -j` end a list on a new line


def read_counters(text):
    return {name: int(value) for name, value in re.findall(r"(\w+):(\d+)$", text, re.M)}


def test_the_tools_agree_with_verbs(host):
    guid = re.search(r"softrvt1\s+(\w+)", output(host, "ibv_devices", ["--devices", 2])).group(1)
    ibstat = output(host, "ibstat softrvt1", ["--devices", 2])
    for line in (f"Node GUID: 0x{guid}", "Firmware version: 1.0.0", "State: Active", "Rate: 25",
                 "Physical state: LinkUp", "Link layer: Ethernet"):
        assert line in ibstat
    assert "25 Gb/sec" in output(host, "ibstatus")
    devices = json.loads(output(host, "rdma -j dev", ["--devices", 2]))
    assert [each["ifname"] for each in devices] == ["softrvt0", "softrvt1"]
    assert devices[1]["node_guid"].replace(":", "") == guid
    assert output(host, "rdma link").split() == (
        "link softrvt0/1 state ACTIVE physical_state LINK_UP netdev lo".split())


def test_the_link_names_an_interface_besides_loopback(two_hosts):
    host, _ = two_hosts()
    [link] = json.loads(output(host, "rdma -j link"))
    assert f"inet {host.address}/" in output(host, f"ip address show {link['netdev']}")


def test_the_tools_show_failures(host):
    options = ["--devices", 3, "--fault", "port down on softrvt1",
               "--fault", "remove device on softrvt0"]
    links = json.loads(output(host, "rdma -j link", options))
    assert [(each["ifname"], each["state"]) for each in links] == [
        ("softrvt1", "DOWN"), ("softrvt2", "ACTIVE")]
    assert "State: Down" in output(host, "ibstat softrvt1", options)
    assert output(host, "cat /sys/class/infiniband/*/ports/1/counters/link_downed",
                  options).split() == ["1", "0"]


@pytest.mark.parametrize("command", [
    "link add rxe0 type rxe netdev lo", "link delete softrvt0", "dev set softrvt0 name other",
    "link show softrvt7/1"])
def test_rdma_changes_nothing(host, command):
    assert host.run(["rdma", *command.split()], status=None).status != 0


@pytest.mark.parametrize("options", [[], VIRTUAL], ids=str)
def test_counters_sum_the_processes_of_the_job(host, options):
    script = f"{PINGPONG} cd {PORT}; grep . counters/* hw_counters/*"
    job = host.run(["bash", "-ec", script], options)
    counters = read_counters(job.stdout)
    assert len(job.stats) == 2
    assert counters["rdma_sends"] == counters["rdma_recvs"] == 100
    assert counters["port_xmit_packets"] == counters["sent_pkts"] == job.total("packets_sent")
    assert counters["port_xmit_data"] * 4 == job.total("bytes_sent")
    assert counters["port_rcv_packets"] == counters["rcvd_pkts"]
    # Live, a process can end after its port has counted the peer's farewell and before --stats has.
    most = "received" if "--virtual" in options else "sent"
    for unit, count in ("packets", counters["rcvd_pkts"]), ("bytes", counters["port_rcv_data"] * 4):
        assert job.total(f"{unit}_received") <= count <= job.total(f"{unit}_{most}")
    assert read_counters(output(host, f"grep . {PORT}/*counters/*", options)) == dict.fromkeys(
        counters, 0), "another job starts afresh"


@pytest.mark.parametrize("fault, expected", [
    ("drop 5th send", {"local_ack_timeout_err": 1}),
    ("corrupt 5th send", {"port_rcv_errors": 1}),
    ("duplicate 5th send", {"duplicate_request": 1}),
], ids=str)
def test_counters_show_trouble(host, fault, expected):
    script = f"softrvt run --fault '{fault}' {PINGPONG.lstrip()}"  # the server's
    script += f"grep . {PORT}/*counters/*; rdma -j statistic"
    text = output(host, script, VIRTUAL)
    counters = read_counters(text)
    assert expected.items() <= counters.items()
    [statistic] = json.loads(text.splitlines()[-1])
    assert statistic["sent_pkts"] == counters["sent_pkts"] > 100


@pytest.mark.parametrize("program, counter", [
    ("ib_write_bw -s 64", "write"), ("ib_write_bw -s 262144", "write"),
    ("ib_read_bw -s 64", "read"), ("ib_atomic_bw", "atomic")])
def test_a_request_is_counted_once_under_loss(host, program, counter):
    line = f"{program} -F -n 100 >/dev/null"
    script = f"{line} & sleep 1; {line} 127.0.0.1; wait $!; grep . {PORT}/hw_counters/rx_*_requests"
    job = host.run(["sh", "-ec", script], [*VIRTUAL, "--loss", "5%"])
    assert job.total("retransmits") > 0
    assert {name: count for name, count in read_counters(job.stdout).items() if count} == {
        f"rx_{counter}_requests": 100}


def test_counters_show_failed_work(host):
    case = "verbs_cases --gtest_filter=Memory.AnOnDemandRegionFollowsItsAddresses >/dev/null"
    counters = read_counters(output(host, f"{case}; grep . {PORT}/hw_counters/*"))
    for name in ("req_cqe_error", "req_remote_access_errors", "resp_remote_access_errors"):
        assert counters[name] == 1


def test_counters_are_files_that_cannot_be_written(host):
    assert output(host, f"find {PORT}/*counters ! -type f ! -type d") == ""
    line = ["sh", "-c", f"echo 1 >{PORT}/counters/port_rcv_data"]
    assert "denied" in host.run(line, status=2).stderr


@pytest.mark.parametrize("options", [[], VIRTUAL], ids=str)
def test_resources_are_those_of_the_living(host, options):
    (host.directory / "holder.py").write_text(HOLDER)
    queries = "; ".join(f"rdma -j resource show {kind}"
                        for kind in ("", "qp", "mr", "cq", "pd", "srq"))
    script = f"""
        (/usr/bin/python3 holder.py 'kill -9 $PPID' || true) >/dev/null 2>&1
        /usr/bin/python3 holder.py '{queries}'
        rdma -j resource"""
    owner, *answers = output(host, script, options).splitlines()
    pid, qpn, lkey = map(int, owner.split())
    [summary], [qp], [mr], [cq], [pd], [srq], [after] = map(json.loads, answers)
    for kind in ("pd", "cq", "qp", "mr", "ctx", "srq"):
        assert (summary[kind], after[kind]) == (1, 0)
    assert (qp["lqpn"], qp["pid"]) == (qpn, pid)
    assert (qp["type"], qp["state"], qp["sq-psn"]) == ("UD", "RTS", 77)
    assert (mr["mrlen"], int(mr["lkey"], 16)) == (1234, lkey)
    assert (cq["cqe"], cq["users"], pd["users"]) == (33, 2, 3)
    assert qp["pdn"] == mr["pdn"] == srq["pdn"] == pd["pdn"]


def test_a_listener_shows_and_a_stopped_process_is_named(host):
    script = """
        rping -s -a 0.0.0.0 -p 7000 &
        until rdma resource show cm_id | grep LISTEN; do sleep 0.05; done
        kill -STOP $!
        while grep -h ^State /proc/$!/task/*/status | grep -qv stopped; do sleep 0.05; done
        rdma resource; kill -KILL $!"""
    job = host.run(["sh", "-c", script])
    assert "src-addr 0.0.0.0:7000" in job.stdout
    assert "does not answer" in job.stderr
