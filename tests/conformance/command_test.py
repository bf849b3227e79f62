"""`softrvt conform` and `softrvt-agent`, from the installed tree."""

import re

import pytest

from tests.conformance.results import conform, read_junit

WRONG = """softrvt-conformance 1
case wrong
  # A <wrong> & "odd" idea.
  checks MY-1
  {standard}
  connect
  post WRITE
  > WRITE_ONLY psn=1
"""


def script(host, text):
    (host.directory / "mine.rvt").write_text(text)
    return "mine.rvt"


def start_agent(device, address):
    listen = f"[{address}]:0" if ":" in address else f"{address}:0"
    return device.start(["softrvt-agent", "--once", listen], ["--roce", "--addr", address])


def test_every_requirement_gets_a_result(host):
    output = host.execute(["softrvt", "conform", "--junit", "all.xml"]).stdout
    results = read_junit(host.directory / "all.xml")
    assert len(re.findall(r"^(RC|TID)-\d+ +pass ", output, re.M)) > 190
    assert output.endswith(f": {len(results.passed)} passed, 0 failed, 0 differ, 0 skipped\n")


def test_filters_select_by_requirement_or_by_name(host):
    def listed(*patterns):
        argv = ["softrvt", "conform", "--list", *(f"--filter={each}" for each in patterns)]
        return re.findall(r"^\S+", host.execute(argv).stdout, re.M)

    assert listed("RC-04") == ["rc/wire/icrc-vector"]
    assert listed("TID-10") == ["tid/opfn/unanswered-request-rests"]
    assert listed("icrc-v?ctor", "TID-10") == listed("RC-04") + listed("TID-10")


def test_a_users_own_script_fails_with_a_ladder(host):
    argv = ["softrvt", "conform", "--junit", "out.xml", script(host, WRONG.format(standard=""))]
    output = host.execute(argv, status=1).stdout
    for words in ["psn: expected 1, actual 0", "mine.rvt:8:", "device --> WRITE_ONLY", "MY-1"]:
        assert words in output
    assert read_junit(host.directory / "out.xml").failed == {"mine/wrong"}


@pytest.mark.parametrize("arguments, words", [
    (["--filter", "RC-999"], "no case matches"),
    (["missing.rvt"], "cannot read missing.rvt"),
    (["/dev/null"], "first line"),
    (["--junit", "no/such/file"], "cannot write"),
    (["--agent", "127.0.0.1"], "HOST:PORT"),
    (["--agent", "127.0.0.1:0"], "cannot reach"),
])
def test_what_cannot_run_is_explained(host, arguments, words):
    assert words in host.execute(["softrvt", "conform", *arguments], status=2).stderr


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_through_the_agent(two_hosts, ipv6):
    peer, device = two_hosts()
    agent = start_agent(device, device.address6 if ipv6 else device.address)
    results = conform(peer, agent, ["--filter", "rc/wire/"])
    assert not results.failed | results.differs
    assert "rc/wire/pad" in results.passed and "rc/wire/icrc-vector" in results.skipped


@pytest.mark.parametrize("standard, verdict", [("", "differs"), ("standard a manual", "failed")])
def test_only_a_standard_case_can_fail_a_device(two_hosts, standard, verdict):
    peer, device = two_hosts()
    path = script(peer, WRONG.format(standard=standard))
    assert getattr(conform(peer, start_agent(device, device.address), [path]), verdict)


def test_agent_binds_only_the_address_it_is_given(two_hosts):
    _, device = two_hosts()
    start_agent(device, device.address).wait_for_output("serving softrvt0")
    listening = device.execute(["ss", "-Hltn"]).stdout.splitlines()
    assert [line.split()[3].split(":")[0] for line in listening] == [device.address]


def test_agent_needs_a_device_at_its_address(two_hosts):
    _, device = two_hosts()
    agent = device.run(["softrvt-agent", "127.0.0.1:0"], ["--roce", "--addr", device.address], 1)
    assert "no RDMA device has that address" in agent.stderr
