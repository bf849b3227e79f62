"""The whole suite in real time, through the agent, against our own provider."""

from tests.conformance.results import conform


def test_provider_behaves_as_the_engine_does(two_hosts):
    peer, device = two_hosts(4200)
    agent = device.start(["softrvt-agent", "--once", f"{device.address}:0"],
                         ["--roce", "--addr", device.address])
    results = conform(peer, agent, timeout=280)
    assert not results.failed | results.differs
    assert "tid/write-sink/whole-write" in results.passed
    assert "rc/xrc/receive-comes-from-the-named-srq" in results.passed
