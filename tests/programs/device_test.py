"""What the launcher does for programs that use the device: its outputs, `env` and `doctor`."""

import json
import os
import re
import shutil
import signal

import pytest

from tests.harness import run_pair

REQUIRED_KEYS = {"packets_sent", "packets_dropped_by_fault", "retransmits", "tid_write_segments",
                 "tid_resyncs"}


def pingpong_script(host):
    """A shell script with both ends of ten round trips as its children."""
    port = host.free_port()
    line = f"ibv_rc_pingpong -p {port} -n 10 -s 64"
    return f"{line} & until ss -Hltn sport = :{port} | grep -q .; do " \
           f"kill -0 $! || exit; sleep 0.01; done; {line} 127.0.0.1 && wait $!"


def test_stats_has_a_line_for_each_child_that_used_the_device_and_is_appended_to(host):
    stats = host.directory / "stats.json"
    for runs in (1, 2):
        host.execute(["softrvt", "run", "--stats", stats.name, "--", "sh", "-c",
                      "cd /; " + pingpong_script(host)])
        lines = [json.loads(line) for line in stats.read_text().splitlines()]
        assert [line["program"] for line in lines] == ["ibv_rc_pingpong"] * 2 * runs
    assert all(REQUIRED_KEYS <= line.keys() and line["packets_sent"] >= 10 for line in lines)


def test_child_that_ends_just_after_the_program_is_counted(host):
    assert host.run(["sh", "-c", "(sleep 0.1; ibv_devinfo) &"]).stats[0]["program"] == "ibv_devinfo"


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM])
def test_output_survives_the_programs_death(host, ending):
    line = ["ibv_rc_pingpong", "-e", "-s", 64, "-p", host.free_port()]
    server = host.start(["sh", "-c", 'ulimit -c 0; echo $$; exec "$@"', "sh", *line, "-n", 11],
                        ["--pcap", "p.pcap", "--trace", "t.jsonl"])
    host.wait_for_port(server, line[-1])
    host.run(line + ["-n", 10, "127.0.0.1"])
    os.kill(int(server.stdout.split()[0]), ending)  # while it waits for the eleventh ping
    assert server.finish(-ending).total("packets_received") >= 10
    opcodes = host.execute(["tshark", "-r", "p.pcap", "-Tfields", "-einfiniband.bth.opcode"])
    assert opcodes.stdout.split().count("4") >= 10  # SEND Only
    assert len((host.directory / "t.jsonl").read_text().splitlines()) > 20


def test_outer_run_records_what_an_inner_one_disturbs(host):
    inner = ["softrvt", "run", "--dup", "100%", "sh", "-c", pingpong_script(host)]
    assert host.run(inner, ["--pcap", "p.pcap"]).total("packets_duplicated_by_fault") >= 20
    assert (host.directory / "p.pcap").stat().st_size > 20 * 64


def test_output_that_cannot_be_written_fails_the_run(host):
    process = host.execute(["softrvt", "run", "--stats", "/dev/full", "ibv_devinfo"], 125)
    assert "/dev/full" in process.stderr


def test_only_rules_that_fired_in_no_process_are_reported(host):
    rules = ["--fault", "drop 2nd send", "--fault", "drop 1st read-response"]
    process = host.run(["sh", "-c", pingpong_script(host)], rules + ["--seed", 1])
    assert process.total("packets_dropped_by_fault") > 0
    [report] = process.stderr.splitlines()
    assert "read-response" in report and "never fired" in report


def test_same_seed_drops_the_same_first_transmissions(host):
    def dropped(seed):
        line = ["ib_write_bw", "-F", "-c", "UC", "-s", 64, "-n", 400, "-p", host.free_port()]
        _, client = run_pair(host, line, host, line + ["127.0.0.1"], line[-1],
                             ["--loss", "20%", "--seed", seed])
        return client.total("packets_dropped_by_fault")

    assert dropped(1) == dropped(1) != dropped(2)


def test_env_sets_up_a_shell_as_run_would(host):
    script = 'eval "$(softrvt env --dup 100% --stats stats.json)"; ' + pingpong_script(host)
    host.execute(["sh", "-c", script])
    lines = [json.loads(line) for line in (host.directory / "stats.json").read_text().splitlines()]
    assert len(lines) == 2 and all(line["packets_duplicated_by_fault"] >= 10 for line in lines)


@pytest.mark.parametrize("option", ["--pcap", "--trace"])
def test_output_that_needs_a_launcher_is_not_silently_lost(host, option):
    assert "softrvt run" in host.execute(["softrvt", "env", option, "file"], 2).stderr
    script = f'eval "$(softrvt env)"; SOFTRVT_{option[2:].upper()}=file ibv_devinfo'
    assert option in host.execute(["sh", "-c", script]).stderr


def test_users_own_preload_still_sees_its_calls(host):
    library = shutil.which("spy.so", path=host.environment["PATH"])
    for order in ("$LD_PRELOAD", "${LD_PRELOAD#*:}:" + library):
        process = host.run(["sh", "-c", f"LD_PRELOAD={order} exec ibv_devinfo"],
                           env={"LD_PRELOAD": library})
        assert "PORT_ACTIVE" in process.stdout and "spy saw close" in process.stderr


def test_tree_works_from_a_path_that_lists_cannot_hold(host, prefix):
    moved = shutil.copytree(prefix, host.directory / "a b:c;$ORIGIN", symlinks=True)
    (host.directory / "link").symlink_to(moved / "bin/softrvt")
    assert "PORT_ACTIVE" in host.execute(["./link", "run", "ibv_devinfo"]).stdout
    loads = host.execute(["./link", "run", "sh", "-c", "LD_DEBUG=files ibv_devinfo"]).stderr
    assert re.search(rf"calling init: {host.directory}/.*/libisal", loads)


def test_static_program_is_explained(host):
    assert "statically linked" in host.run(["ldconfig", "--version"]).stderr
    assert host.run(["ibv_devices"]).stderr == ""


def test_setuid_program_is_explained(new_host):
    assert "is setuid" in new_host().run(["su", "--version"]).stderr


def test_parallel_jobs_do_not_collide(host):
    for job in [host.start(["sh", "-c", pingpong_script(host)]) for _ in range(4)]:
        assert len(job.finish().stats) == 2


def test_sockets_bind_only_loopback_by_default(two_hosts):
    host, _ = two_hosts()
    server = host.start(["ibv_rc_pingpong"])
    host.wait_for_port(server, 18515)
    sockets = host.execute(["ss", "-Huan"]).stdout.splitlines()
    bound = sorted(line.split()[3] for line in sockets)
    port = bound[0].split(":")[-1]
    assert bound == [f"127.0.0.1:{port}"]


def test_doctor_passes_a_sound_installation(host):
    report = host.execute(["softrvt", "doctor"]).stdout
    for words in ["rdma-core       release ", "socket buffers", "offloads", "every byte arrived"]:
        assert words in report


@pytest.mark.parametrize("harm, words", [
    ("rm copy/lib/softrvt/libsoftrvt-shim.so", "scripts/install"),
    ("rm copy/lib/softrvt/libsoftrvt-rdmav*", "no device"),
    ("export SOFTRVT_LOSS=lots", "SOFTRVT_LOSS 'lots'"),
    ("export SOFTRVT_LOSS=100%", "retry counter exceeded"),
    ("touch libibverbs.so.1; export LD_LIBRARY_PATH=$PWD", "apt-get install libibverbs1"),
])
def test_doctor_finds_what_is_wrong(host, prefix, harm, words):
    script = f"cp -a {prefix} copy; {harm}; exec copy/bin/softrvt doctor"
    report = host.execute(["sh", "-c", script], 1).stdout
    assert "FAILED" in report and words in report


def test_doctor_finds_loopback_down(two_hosts):
    host, _ = two_hosts()
    host.administer("ip", "link", "set", "lo", "down")
    assert "ip link set lo up" in host.execute(["softrvt", "doctor"], 1).stdout
