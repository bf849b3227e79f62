"""rdma-core's own tests, unmodified, as Debian's python3-pyverbs ships them."""

import pathlib
import re
import shutil


def test_suite_passes_all_that_soft_roce_does(two_hosts):
    host, _ = two_hosts(9000)  # the rdma_cm tests need an interface besides loopback
    for name in ("pyverbs-suite", "soft-roce-passes.txt"):
        shutil.copy(pathlib.Path(__file__).with_name(name), host.directory)
        (host.directory / name).chmod(0o755)
    suite = host.run(["./pyverbs-suite", "softrvt0"], timeout=800)
    assert "0 fail, 0 crash" in suite.stdout
    assert int(re.search(r"(\d+) pass,", suite.stdout).group(1)) >= 140
    assert sum(line["sent"]["cm"] for line in suite.stats) > 0
