"""`softrvt run --isolate`. Each host here is itself a namespace that has only loopback."""

import json
import re

import pytest

from tests.harness.host import USER, namespaces_work

pytestmark = pytest.mark.skipif(not namespaces_work(), reason="users may not make namespaces")

ISOLATE = ["--isolate"]


def pair(server, client, protocol="tcp"):
    return ["sh", "-ec", f"{server} & until ss -Hln --{protocol} | grep -q .; do sleep 0.02; done; "
                         f"{client}; wait $!"]


def test_job_has_an_interface_and_keeps_its_user(host):
    links = json.loads(host.run(["ip", "--json", "address"], ISOLATE).stdout)
    [eth0] = [link for link in links if link["ifname"] == "eth0"]
    assert eth0["operstate"] == "UP"
    assert [(each["local"], each["prefixlen"]) for each in eth0["addr_info"]] == [("192.0.2.1", 24)]
    script = "id -u; grep CapEff /proc/self/status; cat /sys/class/net/eth0/address; hostname"
    assert host.run(["sh", "-c", script], ISOLATE).stdout.split() == [
        str(USER), "CapEff:", "0" * 16, eth0["address"], "localhost"]
    assert "::ffff:192.0.2.1" in host.run(["ibv_devinfo", "-v"], ISOLATE).stdout


def test_jobs_share_a_port_and_nothing_outside_reaches_them(host):
    for _ in range(2):
        server = host.start(["stdbuf", "-oL", "rping", "-s", "-d", "-p", 7174], ISOLATE)
        server.wait_for_output("rdma_listen")
    client = host.run(["rping", "-c", "-a", "127.0.0.1", "-p", 7174, "-C", 1], status=None)
    assert client.status != 0 and "REJECTED" in client.stdout + client.stderr


def test_libfabric_msg_endpoints_work_on_a_host_with_only_loopback(host):
    line = "fi_pingpong -p verbs -e msg -I 20 -S 1024"
    assert host.run(["fi_info", "-p", "verbs", "-t", "FI_EP_MSG"], status=None).status != 0
    assert host.run(pair(line, line + " 127.0.0.1"), ISOLATE).total("packets_sent") >= 40


def test_waits_reaches_into_the_job(new_host):
    host = new_host()  # a private one would give each command a user namespace of its own
    script = "ibv_rc_pingpong -g 0 & until ss -Hlnt | grep -q .; do sleep 0.02; done; echo up; wait"
    job = host.start(["sh", "-c", script], ISOLATE)
    job.wait_for_output("up")
    asker = ["softrvt", "waits", job.popen.pid]
    assert re.match(r"pid \d+: ", host.execute(asker).stdout)


def test_failing_seed_is_repeated_in_isolation(host):
    run = host.run(["false"], [*ISOLATE, "--loss", "1%", "--seeds", "1..2"], status=1)
    assert re.search("softrvt run --isolate --loss 1% .*--seed 1 -- false", run.stderr)


def test_refuses_where_namespaces_are_forbidden(host):
    script = ("echo 0 >/proc/sys/user/max_user_namespaces; "
              "exec setpriv --bounding-set=-all softrvt run --isolate -- echo ran")
    run = host.execute(["unshare", "--map-root-user", "sh", "-ec", script], status=125)
    assert "forbids user namespaces" in run.stderr and run.stdout == ""
