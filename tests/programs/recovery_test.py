"""--recovery, and the hint that points to it."""

import re

from tests.harness import run_pair

HINT = r"softrvt: [\d.]+ s of [\d.]+ s went to ACK timeouts; --recovery adaptive .* --virtual .*\n"
# Only a timer can find the loss of a lone packet.
LONE_LOSS = ["--seed", 1, "--fault", "drop 1st send"]


def ping(host, options, timeout):
    port = host.free_port()
    argv = ["ib_send_bw", "-F", "-n", 5, "-t", 1, "-s", 8, "-u", timeout, "-p", port]
    return run_pair(host, argv, host, argv + [host.address], port, options)[1]


def marks(process, name):
    return sum(line["marks"].get(name, 0) for line in process.stats)


def test_classic_waits_for_the_timeout_and_says_so(host):
    client = ping(host, LONE_LOSS, timeout=20)
    assert marks(client, "ack-timeout") == 1 and marks(client, "probe") == 0
    assert len(re.findall(HINT, client.stderr)) == 1


def test_adaptive_probes_instead(host):
    client = ping(host, LONE_LOSS + ["--recovery", "adaptive"], timeout=22)
    assert marks(client, "ack-timeout") == 0 and marks(client, "probe") >= 1
    assert "ACK timeouts" not in client.stderr


def test_a_short_wait_draws_no_hint(host):
    client = ping(host, LONE_LOSS, timeout=14)
    assert marks(client, "ack-timeout") >= 1
    assert "ACK timeouts" not in client.stderr
