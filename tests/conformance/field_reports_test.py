"""The field reports that need two devices. cases/field-reports.rvt has those that need one."""

import json
import shutil

import pytest

from tests.harness import run_pair

MTU = 1024


def pingpong(host, arguments="", before=()):
    port = host.free_port()
    line = [*before, "ibv_rc_pingpong", "-p", port, *arguments.split()]
    return run_pair(host, line, host, line + [host.address], port)


def simulate(host, scenario, *options):
    """The simulator itself checks the data, the bytes around it and the order of completions."""
    (host.directory / "scenario.toml").write_text("version = 1\n" + scenario)
    return json.loads(host.execute(["softrvt", "sim", "scenario.toml", "--json", *options]).stdout)


def work(op, **keys):
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in {"op": op, **keys}.items()]
    return "[[work]]\n" + "".join(lines)


def test_01_an_ordinary_user_with_only_loopback(host):
    assert "PORT_ACTIVE" in host.run(["ibv_devinfo"]).stdout
    for end in pingpong(host, "-n 20"):
        assert end.total("packets_received") > 0


def test_02_pairs_in_separate_namespaces_keep_apart(two_hosts):
    first, second = two_hosts()
    common = ["-b", first.address, "-n", 4, "-m", 9999]
    lines = [["byte_check", "-p", 18600 + seed, "-s", seed, *common] for seed in (1, 2)]
    servers = [first.start(line, ["--addr", first.address]) for line in lines]
    for server, line in zip(servers, lines):
        first.wait_for_port(server, line[2])
    clients = [second.start(line + [first.address], ["--addr", second.address]) for line in lines]
    for server, client in zip(servers, clients):
        server.finish(), client.finish()
        assert 0 < server.total("packets_received") <= client.total("packets_sent")
        assert 0 < client.total("packets_received") <= server.total("packets_sent")


def test_03_nothing_is_pinned(host):
    # The CQ has one entry more than there are receives.
    pingpong(host, f"-r 4095 -s {256 << 20} -m 4096 -n 1", before=["prlimit", "--memlock=65536"])


def test_04_rping_on_loopback_and_without_the_provider(host, prefix):
    port = host.free_port()
    line = ["rping", "-a", "127.0.0.1", "-p", port, "-C", 3, "-V"]
    run_pair(host, line + ["-s"], host, line + ["-c"], port, protocol="rdma_cm")

    broken = shutil.copytree(prefix, host.directory / "broken", symlinks=True)
    (broken / "lib/softrvt/libsoftrvt.so").unlink()
    refusal = host.execute([broken / "bin/softrvt", "run", "--", *line, "-c"], status=None)
    assert refusal.status != 0 and "libsoftrvt.so" in refusal.stderr


@pytest.mark.parametrize("op", ["send", "send-with-imm", "write", "write-with-imm", "read"])
@pytest.mark.parametrize("tid", ["true", "false"])
def test_05_every_size_across_the_psn_wrap(host, op, tid):
    hosts = "".join(f'[[host]]\nname = "{name}"\ntid = {{ enabled = {tid} }}\n' for name in "ab")
    for size in [0, 1, MTU - 1, MTU, MTU + 1, 8 << 20]:
        result = simulate(host, f"{hosts}[[qp]]\nmtu = {MTU}\npsn = 0xfffffd\n"
                          + work("write", size=1) + work(op, size=size, count=3, at="1ms"))
        assert result["completions"]["succeeded"] == 4 and result["bytes"] == 1 + 3 * size
        assert result["paths"]["psn-wrapped"] > 0


def test_06_two_senders_under_loss(host):
    scenario = "[faults]\nloss = 0.01\n"
    for name in "abc":
        scenario += f'[[host]]\nname = "{name}"\n'
    for name in "ab":
        scenario += f'[[qp]]\nname = "{name}"\nfrom = "{name}"\nto = "c"\nmtu = {MTU}\n'
        scenario += work("send", qp=name, size=3000, count=300)
        scenario += work("fetch-add", qp=name, count=300)
    result = simulate(host, scenario)
    assert (result["completions"]["succeeded"], result["completions"]["received"]) == (1200, 600)
    assert result["paths"]["atomic-replayed"] > 0


def test_07_the_third_of_five_packets_is_lost(host):
    scenario = (f'[faults]\nrules = ["drop 3rd write"]\n[[qp]]\nmtu = {MTU}\n'
                + work("write", size=5 * MTU))
    for trace in ("first", "second"):
        result = simulate(host, scenario, "--trace", trace)
        assert (result["faults"], result["retransmits"]) == (1, 3)
        assert result["paths"]["sequence-nak-retry"] == result["completions"]["succeeded"] == 1
    assert (host.directory / "first").read_bytes() == (host.directory / "second").read_bytes()
