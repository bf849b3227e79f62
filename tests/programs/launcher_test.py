"""`softrvt run` and `softrvt env` as wrappers. None of these programs sends a packet."""

import os
import pathlib
import pty
import shutil
import signal
import stat
import subprocess

import pytest

# With --stats the launcher stays to collect; without, it becomes the program.
both_ways = pytest.mark.parametrize("run", [
    ["softrvt", "run", "--"],
    ["softrvt", "run", "--stats", "stats.json", "--"],
], ids=["replaced", "supervised"])


def is_gone(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


def test_programs_run_as_an_ordinary_user_without_capabilities(host):
    assert host.run(["id", "-u"]).stdout != "0\n"
    assert "CapEff:\t0000000000000000" in host.run(["cat", "/proc/self/status"]).stdout


@both_ways
def test_exit_status_is_the_programs(host, run):
    for status in (0, 1, 2, 255):
        assert host.execute(run + ["sh", "-c", f"exit {status}"], status).stderr == ""


@both_ways
@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGPIPE])
def test_death_by_signal_is_the_programs(host, run, number):
    host.execute(run + ["sh", "-c", f"ulimit -c 0; kill -{int(number)} $$"], -number)


@both_ways
@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_program(host, run, name):
    script = f"trap 'exit 42' {name}; echo ready; while :; do sleep 0.02; done"
    process = host.spawn(["env", "--default-signal"] + run + ["sh", "-c", script])
    process.wait_for_output("ready")
    process.signal(signal.Signals["SIG" + name])
    process.finish(42)


def test_control_c_reaches_the_program_once(host):
    script = ("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('ready')\n"
              "signal.sigwait([2]); print(signal.sigtimedwait([2], 0.5))")
    keyboard, terminal = pty.openpty()
    process = host.spawn(["setsid", "--ctty", "--wait", "softrvt", "run", "--stats", "s", "--",
                          "/usr/bin/python3", "-uc", script], stdin=terminal)
    process.wait_for_output("ready")
    os.write(keyboard, b"\x03")
    assert process.finish().stdout == "ready\nNone\n"


def test_killing_the_launcher_kills_the_program_and_the_next_run_cleans_up(host):
    process = host.start(["sh", "-c", "echo $$; exec sleep 1000"])
    process.wait_for_output("\n")
    process.signal(signal.SIGKILL)
    watcher = host.spawn(["sleep", "100"])
    watcher.wait_until(lambda: is_gone(int(process.stdout)), "the program's end")
    assert list(host.directory.glob("softrvt-*/run-*"))
    host.run(["true"])
    assert not list(host.directory.glob("softrvt-*/run-*"))


@both_ways
def test_program_inherits_signal_state_and_descriptors_unchanged(host, run):
    wrapper = ["env", "--ignore-signal=CHLD,HUP", "--block-signal=USR2"]
    for probe in (["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        assert host.execute(wrapper + run + probe).stdout == host.execute(wrapper + probe).stdout


@both_ways
def test_standard_input_is_the_programs(host, run):
    process = host.spawn(run + ["cat"], stdin=subprocess.PIPE)
    process.popen.communicate(b"hello")
    assert process.finish().stdout == "hello"


@pytest.mark.parametrize("dashes", [["--"], []])
def test_arguments_arrive_untouched(host, dashes):
    words = ["--loss", "--help", "", "[a,b]", "--", "env", "a b", "++", "-v"]
    process = host.execute(["softrvt", "run", "--no-tid", *dashes, "printf", "<%s>", *words])
    assert process.stdout == "".join(f"<{word}>" for word in words)


@both_ways
def test_program_that_cannot_start(host, run):
    assert "no-such-program" in host.execute(run + ["no-such-program"], 127).stderr
    assert "Permission denied" in host.execute(run + ["/etc/passwd"], 126).stderr


def test_daemon_does_not_hold_the_launcher(host):
    assert "left processes running" in host.run(["sh", "-c", "sleep 1000 &"], timeout=60).stderr


@pytest.mark.parametrize("options", [
    "--los 1%", "--loss 101%", "--loss 2", "--loss -1%", "--loss nan", "--loss 1%%", "--dup x",
    "--reorder 1.5", "--corrupt %", "--delay 200", "--delay -1ms", "--seed -1", "--seed 1e3",
    "--seed 18446744073709551616", "--rcvbuf 0", "--rcvbuf 1TiB", "--addr localhost",
    "--addr 0.0.0.0", "--addr 192.0.2.1", "--addr 224.0.0.1", "--roce", "--link tcp",
    "--fault explode", "--stats missing/file", "--stats /etc/passwd/x", "--pcap .",
    "--trace /etc/passwd", "--pcap same --trace same", "--loss 1% --loss 2%", "--no-tid=maybe",
    "--seeds 5..1", "--seeds 7", "--seeds 1..2 --seed 1", "--loss", "-x",
])
def test_bad_option_is_named_and_starts_nothing(host, options):
    words = options.split()
    process = host.execute(["softrvt", "run", *words, "--", "touch", "started"], 2)
    assert words[0].split("=")[0].lstrip("-") in process.stderr
    assert not (host.directory / "started").exists()


@pytest.mark.parametrize("line, words", [
    ([], "subcommand"), (["rnu"], "rnu"), (["run"], "PROGRAM"), (["run", "--"], "PROGRAM"),
    (["env", "extra"], "extra"), (["env", "--loss", "3"], "--loss"),
])
def test_bad_command_line(host, line, words):
    process = host.execute(["softrvt", *line], 2)
    assert words in process.stderr and process.stdout == ""


def test_bad_variable_is_named(host):
    assert "SOFTRVT_LOSS" in host.run(["true"], status=2, env={"SOFTRVT_LOSS": "lots"}).stderr


def test_seed_is_picked_and_printed_only_when_faults_need_one(host):
    show = ["sh", "-c", "echo $SOFTRVT_SEED"]
    picked = [host.run(show, ["--loss", "1%"]) for _ in range(2)]
    assert picked[0].stderr == f"softrvt: using --seed {picked[0].stdout}"
    assert picked[0].stdout != picked[1].stdout
    given = host.run(show, ["--loss", "0.01", "--seed", "7"])
    assert (given.stdout, given.stderr) == ("7\n", "")
    assert host.run(show).stderr == ""


def test_seeds_stop_at_the_first_failure_and_print_a_command_that_repeats_it(host):
    script = 'echo "$SOFTRVT_SEED $SOFTRVT_LOSS"; [ $SOFTRVT_SEED != 5 ] || exit 9'
    sweep = host.run(["sh", "-c", script], ["--loss", "1%", "--seeds", "3..8"], status=9)
    assert sweep.stdout == "3 1%\n4 1%\n5 1%\n"
    assert "seed 5 failed" in sweep.stderr
    assert host.execute(["sh", "-c", sweep.stderr.splitlines()[-1]], 9).stdout == "5 1%\n"
    assert "6..8 passed" in host.run(["sh", "-c", script], ["--seeds", "6..8"]).stderr


def test_interrupted_sweep_blames_no_seed(host):
    sweep = host.start(["sh", "-c", "echo ready; exec sleep 1000"], ["--seeds", "1..9"])
    sweep.wait_for_output("ready")
    sweep.signal(signal.SIGTERM)
    assert "failed" not in sweep.finish(-signal.SIGTERM).stderr


def test_env_keeps_text_as_text(host):
    name = "it's $(touch owned) `touch owned` \"; touch owned\n*"
    script = 'eval "$(softrvt env --stats "$1")" && printf %s "$SOFTRVT_STATS"'
    for shell in ("sh", "bash"):
        assert host.execute([shell, "-c", script, shell, name]).stdout == f"{host.directory}/{name}"
    assert not (host.directory / "owned").exists()


def test_users_preload_stays_first_and_nested_runs_add_one_shim(host):
    nested = ["softrvt", "run", "--", "printenv", "LD_PRELOAD"]
    first, shim = host.run(nested, env={"LD_PRELOAD": "libm.so.6"}).stdout.split(":")
    assert first == "libm.so.6" and shim.endswith("/libsoftrvt-shim.so\n")


def test_generated_files_are_private_and_reused(host):
    host.execute(["softrvt", "env"])
    [private] = host.directory.glob("softrvt-*")
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    files = sorted(private.rglob("*"))
    shutil.rmtree(next(private.glob("sys-*/class/infiniband")))
    for process in [host.spawn(["softrvt", "env"]) for _ in range(8)]:
        process.finish()
    assert sorted(private.rglob("*")) == files


def test_folders_of_ended_jobs_do_not_pile_up(host):
    host.run(["true"])
    assert not list(host.directory.glob("softrvt-*/job-*"))
    script = ("for n in $(seq 20); do softrvt run true; done; "
              "softrvt run sh -c 'echo $SOFTRVT_JOB; touch -d yesterday softrvt-*/job-*; "
              "env -u SOFTRVT_JOB softrvt run --stats s true; true'")
    running = host.execute(["sh", "-c", script]).stdout.strip()
    assert list(host.directory.glob("softrvt-*/job-*")) == [pathlib.Path(running)]


@pytest.mark.parametrize("make", ["mkdir -m 777", "ln -s ."])
def test_folder_that_is_not_private_is_left_alone(host, make):
    taken = host.execute(["sh", "-c", f'n=softrvt-$(id -u); {make} $n; echo $n']).stdout.strip()
    assert f"/{taken}.1/" in host.run(["printenv", "SYSFS_PATH"]).stdout
    assert not list((host.directory / taken).glob("job-*"))


def test_launcher_away_from_its_tree_says_so(host, prefix):
    shutil.copytree(prefix, host.directory / "broken", symlinks=True)
    (host.directory / "broken/lib/softrvt/libsoftrvt-shim.so").unlink()
    assert "scripts/install" in host.execute(["broken/bin/softrvt", "run", "true"], 125).stderr
