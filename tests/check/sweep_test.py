"""The fixed examples, over many networks."""

import pytest

ROUGH_NETWORK = ["--loss", "3%", "--dup", "1%", "--reorder", "2%"]


@pytest.mark.parametrize("line", [
    "rpc_send_wait --calls 20", "reply_chunks", "completion_ids", "signaled_sends",
])
def test_the_fixed_example_is_clean_over_1000_seeds(host, line):
    run = host.run([*line.split(), "--fixed"],
                   ["--virtual", "--check", *ROUGH_NETWORK, "--seeds", "1..1000"], timeout=800)
    assert run.stderr == "softrvt: seeds 1..1000 passed\n"
    assert len(run.stats) == 1000 and run.total("packets_dropped_by_fault") > 100
