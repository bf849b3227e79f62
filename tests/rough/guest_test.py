"""The provider beside a program's signal handlers, allocator, preloaded libraries and tools."""

import shutil

import pytest

HANG = 60


@pytest.mark.parametrize("what", ["exit", "fork", "verb", "close", "early", "one-shot"])
def test_a_handler_may_interrupt_a_verb(host, what):
    for _ in range(5 if what == "exit" else 1):
        host.run(["rough", "handle-inside-verbs", what], timeout=HANG)


def test_a_signal_that_had_to_wait_is_otherwise_the_same(host):
    host.run(["rough", "keep-signals-whole"], timeout=HANG)


@pytest.mark.parametrize("case", ["disarm-every-way", "fault-inside-handler"])
def test_the_fault_guard_cannot_be_lost(host, case):
    host.run(["rough", case])


@pytest.mark.parametrize("hooks", ["none", "ucx"])
def test_an_old_key_does_not_reach_new_memory(host, hooks):
    host.run(["rough", "replace-every-way", hooks])


def test_a_key_keeps_the_pages_that_stay(host):
    host.run(["rough", "keep-pages"])


@pytest.mark.parametrize("how, env", [("call", {}), ("variable", {"RDMAV_FORK_SAFE": "1"})])
def test_a_child_keeps_registered_memory_after_fork_init(host, how, env):
    host.run(["rough", "fork-after-fork-init", how], env=env)


def test_registration_does_not_read_every_mapping(host):
    assert int(host.run(["rough", "register-among-mappings"]).stdout) < 20_000  # of 500,000


@pytest.mark.parametrize("preload", ["{}:$LD_PRELOAD", "$LD_PRELOAD:{}"], ids=["first", "last"])
def test_our_io_passes_no_preloaded_library(host, preload):
    nosy = shutil.copy("tests/rough/libnosy.so", host.directory)
    script = f"LD_PRELOAD={preload.format(nosy)} exec rough send-unset-bytes"
    callers = {line.split(":")[0] for line in host.run(["sh", "-c", script]).stderr.splitlines()}
    assert callers == {"program"}


def test_a_correct_program_is_clean_under_valgrind(host):
    line = ["valgrind", "--error-exitcode=9", "--leak-check=full",
            "--errors-for-leak-kinds=definite,indirect", "rough", "send-unset-bytes"]
    assert "ERROR SUMMARY: 0 errors" in host.run(line).stderr
