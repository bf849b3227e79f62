"""Runs programs from the installed tree as an ordinary user. `program_test` loads it.

    def test_pingpong_survives_loss(host):
        port = host.free_port()
        line = ["ibv_rc_pingpong", "-p", port]
        server, client = run_pair(host, line, host, line + ["127.0.0.1"], port, ["--loss", "1%"])
        assert client.total("retransmits") > 0

The fixtures are in plugin.py. Nothing that a test starts outlives it.
"""

from tests.harness.host import Host, run_pair
from tests.harness.process import Process

__all__ = ["Host", "Process", "run_pair"]
