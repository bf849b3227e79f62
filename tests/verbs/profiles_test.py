"""--profile and --limit."""

import pathlib
import re

import pytest

from tests.harness import run_pair

PROFILES = ["connectx", "e810", "rxe", "hfi1"]
VERSION_1 = pathlib.Path(__file__).with_name("profile_v1.toml").read_text()


def attributes(process):
    return dict(re.findall(r"(\w+):\s+(\S+)", process.stdout))


def devinfo(host, *options):
    return attributes(host.run(["ibv_devinfo", "-v"], options))


def write_profile(host, content):
    (host.directory / "mine.toml").write_bytes(content)
    return "mine.toml"


@pytest.mark.parametrize("profile", PROFILES)
def test_what_is_advertised_is_enforced(host, profile):
    host.run(["verbs_cases", "--gtest_filter=Adapter.*"], ["--profile", profile])


def test_connectx_advertises_no_paging_for_unreliable_receives(host):
    def between(options):
        words = host.run(["ibv_devinfo", "-v"], options).stdout.split()
        return words[words.index("uc_odp_caps:"):words.index("xrc_odp_caps:")]

    assert between(["--profile", "connectx"]) == (
        "uc_odp_caps: NO SUPPORT ud_odp_caps: SUPPORT_SEND".split())
    assert between([]).count("SUPPORT_RECV") == 2


def test_lowered_limits_are_enforced(host):
    limits = ["max_qp=3", "memlock=4MiB", "max_res_rd_atom=32", "max_sge_rd=1"]
    options = [word for limit in limits for word in ("--limit", limit)]
    output = host.run(["verbs_cases", "--gtest_filter=Lowered.*"], options).stdout
    assert "SKIPPED" not in output


def test_every_reported_limit_can_be_lowered(host):
    limits = {name: int(value, 0) for name, value in devinfo(host).items()
              if name.startswith("max_") and re.fullmatch(r"\d+|0x\w+", value)}
    for name in ("max_mtu", "max_vl_num", "max_tso", "max_rwq_indirection_tables",
                 "max_rwq_indirection_table_size", "max_wq_type_rq"):  # not in ibv_device_attr
        limits.pop(name, None)
    wanted = {name: min(value, 2) for name, value in limits.items()}
    options = [word for name in wanted for word in ("--limit", f"{name}={wanted[name]}")]
    lowered = devinfo(host, *options)
    assert len(wanted) > 20 and {name: int(lowered[name], 0) for name in wanted} == wanted


def test_a_limit_lowers_a_profile_and_an_inner_run_keeps_both(host):
    found = attributes(host.run(["softrvt", "run", "--limit", "max_pd=4", "ibv_devinfo", "-v"],
                                ["--limit", "max_cq=5", "--profile", "e810"]))
    assert found["max_pd"] == "4"
    assert (found["max_cq"], found["max_sge"], found["atomic_cap"]) == ("5", "6", "ATOMIC_NONE")


def test_env_hands_on_a_profile(host):
    line = ["sh", "-c", 'eval "$(softrvt env --profile rxe)" && ibv_devinfo -v']
    process = host.execute(line)
    assert attributes(process)["max_cqe"] == "32767" and process.stderr == ""


@pytest.mark.parametrize("content", [
    VERSION_1.encode(), b"\xef\xbb\xbf" + VERSION_1.replace("\n", "\r\n").encode(),
    VERSION_1.replace("infiniband", "InfiniBand").replace("max_qp", "MAX_QP").encode(),
], ids=["stored", "windows", "capitals"])
def test_a_profile_file(host, content):
    found = devinfo(host, "--profile", write_profile(host, content))
    assert (found["max_qp"], found["link_layer"]) == ("7", "InfiniBand")
    assert found["max_cqe"] == devinfo(host)["max_cqe"], "a profile raises nothing"


@pytest.mark.parametrize("content, complaint", [
    (b"", "mine.toml:1: expected version = 1"),
    (b"version = 2", "expected the number 1"),
    (b"version = 1\nmax_qp = 2", "mine.toml:2: max_qp: expected version, description, [limits]"),
    (b"version = 1\n[limits]\nmax_qps = 2", "mine.toml:3: limits.max_qps: expected one of"),
    (b"version = 1\n[limits]\nmax_qp = -1", "to be a number"),
    (b"version = 1\n[capabilities]\nuc = 'perhaps'", "expected true or false"),
    (b"version = 1\n[limits", "mine.toml:2:"),
    ("version = 1".encode("utf-16"), "UTF-16"),
], ids=repr)
def test_a_wrong_profile_is_refused(host, content, complaint):
    line = ["softrvt", "run", "--profile", write_profile(host, content), "true"]
    assert complaint in host.execute(line, status=2).stderr


@pytest.mark.parametrize("options, complaint", [
    (["--profile", "mlx5"], "none of connectx, e810, hfi1, rxe"),
    (["--profile", "/dev/zero"], "too large"),
    (["--profile", "hfi1", "--addr", "127.0.0.99"], "a LID names no other machine"),
    (["--limit", "max_qp"], "NAME=VALUE"),
    (["--limit", "qps=2"], "max_qp, "),
    (["--limit", "max_sge=33"], "at most 32"),
    (["--limit", "max_sge=7", "--profile", "e810"], "at most 6"),
], ids=str)
def test_wrong_options_are_refused(host, options, complaint):
    line = ["softrvt", "run", *options, "--", "true"]
    assert complaint in host.execute(line, status=2).stderr


@pytest.mark.parametrize("options, adaptive", [
    ([], False), (["--profile", "connectx"], True),
    (["--profile", "connectx", "--recovery", "classic"], False)], ids=str)
def test_connectx_probes_for_a_lost_packet(host, options, adaptive):
    line = f"ibv_rc_pingpong -g 0 -p {host.free_port()} -n 20 -s 64"
    process = host.run(["sh", "-c", f"{line} & sleep 1; {line} 127.0.0.1 && wait $!"],
                       ["--virtual", "--fault", "drop 10th send", *options])
    assert any(each["marks"].get("probe") for each in process.stats) == adaptive


def test_e810_has_no_uc(host):
    process = host.run(["ibv_uc_pingpong", "-g", 0], ["--profile", "e810", "-v"], status=1)
    assert "has no UC QPs" in process.stderr


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong"])
def test_programs_that_know_only_lids_run_on_hfi1(host, program):
    port = host.free_port()
    line = [program, "-p", port, "-n", 20, "-c"]
    run_pair(host, line, host, line + ["127.0.0.1"], port, ["--profile", "hfi1"])


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong"])
def test_lids_lead_between_hosts_and_outlast_a_change_of_gid(host, program):
    line = f"{program} -p {host.free_port()} -n 20 -c"
    script = (f"softrvt run --host 1 {line} -d softrvt1 & sleep 1; "
              f"softrvt run --host 2 {line} 127.0.0.1 && wait $!")
    options = ["--virtual", "--profile", "hfi1", "--devices", 2, "--fault", "change gid on host 2"]
    output = host.run(["sh", "-c", script], options).stdout
    assert "LID 0x0012" in output and "LID 0x0021" in output


def test_qperfs_datagrams_on_hfi1(host):
    port = host.free_port()
    server = host.start(["qperf", "-lp", port], ["--profile", "hfi1"])
    host.wait_for_port(server, port)
    line = ["qperf", "127.0.0.1", "-lp", port, "-t", 1, "-to", 60, "ud_lat", "quit"]
    assert "latency" in host.run(line, ["--profile", "hfi1"]).stdout
    assert server.finish().total("packets_received") > 0
