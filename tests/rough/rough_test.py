"""Host programs that treat the provider roughly. The cases check their own data."""

import signal

import pytest

from tests.harness.host import namespaces_work


def test_memory_that_is_not_there_cannot_be_registered(host):
    host.run(["rough", "register-bad-ranges"])


@pytest.mark.parametrize("how", ["unmap", "truncate"])
@pytest.mark.parametrize("options", [[], ["--check"]], ids=str)
def test_work_that_reaches_lost_memory_gets_an_error_completion(host, how, options):
    run = host.run(["rough", "reach-every-way", how], options, status=66 if options else 0)
    assert len(run.stdout.splitlines()) == 16
    assert "retry" not in run.stdout


@pytest.mark.parametrize("case", ["resend-from-unmapped", "reach-with-signals-blocked"])
def test_any_thread_survives_a_fault(host, case):
    host.run(["rough", case])


@pytest.mark.parametrize("when, status", [("early", 42), ("late", 42), ("never", -signal.SIGSEGV)])
def test_the_programs_own_faults_stay_its_own(host, when, status):
    run = host.run(["rough", "crash-with-own-handler", when], status=status)
    assert "survived" in run.stdout


@pytest.mark.parametrize("child", ["exit", "exec", "close-all", "own-device"])
def test_fork_under_traffic(host, child):
    run = host.run(["rough", "fork-under-traffic", child], ["--check"])
    assert len(run.stats) == (21 if child == "own-device" else 1)
    assert run.stderr == ""


@pytest.mark.parametrize("how", ["exit", "_exit", "signal-handler"])
def test_exit_with_work_in_flight(host, how):
    for _ in range(3):
        assert host.run(["rough", "exit-in-flight", how], status=7).stderr == ""


@pytest.mark.parametrize("how", ["dup2", "close", "close_range", "closefrom"])
def test_our_descriptors_survive(host, how):
    host.run(["rough", "trample-descriptors", how], ["--pcap", "out.pcap", "--check"])


@pytest.mark.parametrize("options", [[], ["--check", "--trace", "t", "--pcap", "p"]], ids=str)
def test_no_descriptors_left(host, options):
    host.run(["rough", "run-out-of-descriptors"], options)


@pytest.mark.parametrize("options", [[], ["--check", "--trace", "t", "--pcap", "p"]], ids=str)
def test_no_memory_left(host, options):
    host.run(["rough", "run-out-of-memory"], options)


@pytest.mark.parametrize("size", [8, 8 << 20])
def test_a_killed_peer_exhausts_the_retries(host, size):
    run = host.run(["rough", "kill-peer", size])
    assert int(run.stdout) >= 8 * 67
    assert [line["marks"]["ack-timeout"] for line in run.stats if line["retransmits"]] == [7]


@pytest.mark.parametrize("case", ["stop-peer", "stop-self"])
def test_never_give_up_outlasts_a_debugger(host, case):
    default = host.start(["rough", case])
    patient = host.start(["rough", case], ["--never-give-up"])
    assert default.finish().stdout == "lost\n"
    assert patient.finish().stdout == "kept\n"


@pytest.mark.parametrize("options", [[], ["--check"]], ids=str)
def test_many_threads(host, options):
    assert host.run(["rough", "many-threads"], options).stderr == ""


@pytest.mark.parametrize("option", ["--trace", "--pcap"])
def test_a_full_disk_under_the_named_file(host, option):
    run = host.run(["rough", "stream"], [option, "/dev/full"], status=None)
    assert run.stdout == "all arrived\n"
    assert run.status > 0 and "No space left on device" in run.stderr


@pytest.mark.skipif(not namespaces_work(), reason="it mounts a small file system")
@pytest.mark.parametrize("option", ["--trace", "--pcap"])
def test_a_full_disk_under_the_running_program(host, option):
    script = f"""mkdir small && mount -t tmpfs -o size=1500k none small &&
                 TMPDIR=$PWD/small exec softrvt run {option} out -- rough stream"""
    run = host.execute(["unshare", "--map-root-user", "--mount", "sh", "-c", script], status=None)
    assert run.stdout == "all arrived\n"
    assert run.status >= 0 and "No space left on device" in run.stderr


@pytest.mark.parametrize("case, options", [
    ("cycle-verbs", []),
    ("cycle-verbs", ["--fault", "duplicate every send after 3ms"]),
    ("cycle-cm", []),
], ids=str)
def test_ten_thousand_cycles_leave_nothing_behind(host, case, options):
    run = host.run(["rough", case, 10_000], options)
    heap, descriptors, threads = zip(*(map(int, line.split()) for line in run.stdout.splitlines()))
    assert len(heap) == 10
    assert heap[-1] - heap[1] < 8000 * 8  # less than one allocation in every other cycle
    assert max(descriptors[5:]) <= max(descriptors[:5])
    assert set(threads) == {2}
