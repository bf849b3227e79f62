"""Several devices and hosts, and the failures that --fault and `softrvt inject` bring on them."""

import os
import re

import pytest

VIRTUAL = ["--virtual", "--seed", 1]
both_clocks = pytest.mark.parametrize("clock", [[], VIRTUAL], ids=["live", "virtual"])


def run_case(host, name, options, **spawn):
    process = host.run(["cluster_cases", f"--gtest_filter=Cluster.{name}"],
                       ["--devices", 2, *options], **spawn)
    assert "[  PASSED  ] 1 test" in process.stdout
    assert "never fired" not in process.stderr
    return process


def count(process, failure):
    return sum(line["failures"][failure] for line in process.stats)


def rping(on, role, *more, address="127.1.0.1"):
    words = ["softrvt run --host", on, "-- stdbuf -oL rping", role, "-a", address, *more]
    return " ".join(map(str, words))


@both_clocks
@pytest.mark.parametrize("name", ["DevicesReachEachOther", "ConnectionManagerPicks*"])
def test_two_devices(host, clock, name):
    run_case(host, name, clock)


@both_clocks
@pytest.mark.parametrize("name, rule, failure", [
    ("PortGoesDown", "port down", "port-down"),
    ("ConnectionSurvivesAShortFlap", "port down for 300ms", "port-down"),
    ("GidChanges", "change gid", "change-gid"),
    ("DeviceIsRemoved", "remove device", "remove-device"),
])
def test_failure(host, clock, name, rule, failure):
    given = ["--fault", f"{rule} at 5s"] if clock else []
    process = run_case(host, name, [*clock, *given, "--trace", "t"], env={"RULE": rule})
    assert count(process, failure) == 1
    assert process.total("packets_dropped_by_fault") > 0 or failure != "port-down" or not clock
    assert rule.split(" for")[0] in host.execute(["softrvt", "trace", "t"]).stdout


@both_clocks
def test_packet_triggers_a_failure(host, clock):
    run_case(host, "PacketTriggersAFailure",
             [*clock, "--fault", "port down after 3rd write for 100ms"])


def test_sixteen_devices_are_listed_in_order(host):
    listing = host.run(["ibv_devices"], ["--devices", 16, "--host", 250]).stdout
    names, guids = zip(*re.findall(r"(softrvt\d+)\s+(\w+)", listing))
    assert list(names) == [f"softrvt{n}" for n in range(16)]
    assert len(set(guids)) == 16


@both_clocks
def test_each_host_has_its_own_ports_and_all_share_the_outer_files(host, clock):
    script = (f"{rping(1, '-s -C 3')} & {rping(2, '-s -C 5', address='0.0.0.0')} & sleep 0.5; "
              f"{rping(3, '-c -C 3 -V')} && {rping(0, '-c -C 5 -V', address='127.2.0.1')} && wait")
    job = host.run(["sh", "-c", script], [*clock, "--dup", "100%"])
    assert sorted(line["sent"]["write"] for line in job.stats) == [0, 0, 3, 5]
    assert all(line["packets_duplicated_by_fault"] > 0 for line in job.stats)


@both_clocks
@pytest.mark.parametrize("rule, survives", [
    ("partition 1 from 2 after 20th send for 100ms", True),
    ("partition 1 from 2 after 20th send", False),
    ("partition 2 from 1 after 20th send one-way", False),
    ("partition 1 from 3", True),
])
def test_partition(host, clock, rule, survives):
    line = "ibv_rc_pingpong -g 0 -n 100 -s 64"
    script = (f"softrvt run --host 1 -- {line} & sleep 0.5; "
              f"timeout 5 softrvt run --host 2 -- {line} 127.0.0.1; status=$?; "
              "kill $! 2>/dev/null; wait; exit $status")
    job = host.run(["sh", "-c", script], [*clock, "--fault", rule], status=None)
    assert (job.status == 0) == survives
    assert ("retry counter exceeded" in job.stderr) != survives
    assert (job.total("packets_dropped_by_fault") > 0) == ("from 3" not in rule)


@pytest.mark.parametrize("client_host", [1, 2])
def test_path_without_a_gid_stays_on_its_host_and_says_so(host, client_host):
    server = host.start(["ibv_rc_pingpong", "-n", 5], ["--host", 1])
    host.wait_for_port(server, 18515)
    client = host.run(["ibv_rc_pingpong", "-n", 5, "127.0.0.1"], ["--host", client_host],
                      status=client_host - 1)
    assert ("without a GID" in client.stderr) == (client_host == 2)


def test_processes_of_one_job_lose_different_packets_but_the_same_each_time(host):
    def losses():
        line = "ib_write_bw -F -c UC -s 64 -n 2000 -p"
        script = "".join(f"{line} {port} & " for port in (20001, 20002, 20003)) + "sleep 1; "
        script += "".join(f"{line} {port} 127.0.0.1; " for port in (20001, 20002, 20003))
        job = host.run(["sh", "-c", script + "wait"], ["--loss", "20%", "--seed", 7])
        return [line["packets_dropped_by_fault"] for line in job.stats if line["sent"]["write"]]

    first = losses()
    assert len(set(first)) > 1
    assert losses() == first


def test_program_that_only_looks_sees_the_state(host):
    script = ("state=/sys/class/infiniband/softrvt1/ports/1/state; "
              "until grep DOWN $state; do sleep 0.02; done; "
              "ibv_devinfo | grep -o 'PORT_[A-Z]*'")
    job = host.run(["sh", "-c", script],
                   ["--devices", 2, "--fault", "port down at 200ms on softrvt1"])
    assert job.stdout.split() == ["1:", "DOWN", "PORT_ACTIVE", "PORT_DOWN"]


@pytest.mark.parametrize("rule", [
    "port down at 1000s", "port down on softrvt1", "remove device on host 9",
    "change gid after 1st write", "partition 1 from 2"])
def test_rule_that_never_fired_is_reported(host, rule):
    process = host.execute(["softrvt", "run", "--fault", rule, "ibv_devinfo"])
    assert f"'{rule}' never fired" in process.stderr


@pytest.mark.parametrize("options, words", [
    (["--devices", 17], "--devices"), (["--devices", 0], "--devices"), (["--host", 251], "--host"),
    (["--host", 1, "--addr", "127.0.0.2"], "excludes"),
    (["--fault", "change gid", "--addr", "127.0.0.2"], "excludes"),
    (["--fault", "port dwon at 1s"], "did you mean 'down'?")])
def test_bad_option(host, options, words):
    assert words in host.execute(["softrvt", "run", *options, "true"], 2).stderr


# These need no namespace, and the harness's would hide one command's processes from the next.
def test_inject_reaches_a_sleeping_program(new_host):
    host = new_host()
    watcher = host.spawn(["softrvt", "run", "stdbuf", "-oL", "ibv_asyncwatch"])
    watcher.wait_for_output("async event FD")
    host.execute(["softrvt", "inject", watcher.popen.pid, "port down for 10ms"])
    watcher.wait_for_output("IBV_EVENT_PORT_ACTIVE")
    assert re.findall(r"IBV_EVENT_\w+", watcher.stdout) == [
        "IBV_EVENT_PORT_ERR", "IBV_EVENT_PORT_ACTIVE"]


def test_inject_takes_a_rule_about_packets(new_host):
    host = new_host()
    port = host.free_port()
    script = f"{rping(1, '-s', '-p', port)} & sleep 0.5; {rping(2, '-c', '-v -p', port)}"
    job = host.start(["sh", "-c", script])
    job.wait_for_output("ping data")
    host.execute(["softrvt", "inject", job.popen.pid, "drop every packet"])
    job.wait_for_output("cq completion failed status 12")


def test_inject_refuses(new_host):
    host = new_host()

    def refusal(pid, rule="port down", status=1):
        return host.execute(["softrvt", "inject", pid, rule], status).stderr

    plain = host.spawn(["sleep", 100])
    virtual = host.start(["sh", "-c", "echo ready; read line"], VIRTUAL, stdin=-1)
    virtual.wait_for_output("ready")
    assert "softrvt run" in refusal(plain.popen.pid)
    assert "--virtual" in refusal(virtual.popen.pid)
    assert "there is no process" in refusal(2**31 - 1)
    assert "did you mean 'down'" in refusal(plain.popen.pid, "port dwn", 2)
    assert "another user's" in refusal(os.getpid() if os.geteuid() == 0 else 1)


@both_clocks
@pytest.mark.parametrize("rule", [
    "port down after 100th send", "remove device after 100th send", "change gid after 100th send"])
def test_failover_example_loses_nothing_and_its_naive_twin_does(host, clock, rule):
    options = [*clock, "--devices", 2, "--fault", rule]
    assert "failed over" in host.run(["failover", "--fixed"], options).stdout
    assert "WRONG" in host.run(["failover"], options, status=1).stdout


def test_naive_failover_passes_when_nothing_fails(host):
    assert "failed over" not in host.run(["failover"], ["--devices", 2]).stdout
