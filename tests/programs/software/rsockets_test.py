"""A TCP program that librspreload.so moves onto RDMA."""

import glob

import pytest

from tests.harness import run_pair


@pytest.mark.parametrize("faults", [[], ["--loss", "1%", "--seed", 1]], ids=["clean", "loss"])
def test_preloaded_rsockets_carry_a_stream(host, faults):
    [host.environment["LD_PRELOAD"]] = glob.glob("/usr/lib/*/rsocket/librspreload.so")
    port = host.free_port()
    line = ["tcp_stream", port]
    server, _ = run_pair(host, line, host, line + ["c"], port, faults, "rdma_cm")
    assert server.total("bytes_received") > 4 << 20
