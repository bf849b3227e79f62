"""Runs `softrvt conform` against an agent, for tests."""

import collections
import os
import re
import shutil
from xml.etree import ElementTree

Results = collections.namedtuple("Results", "passed failed differs skipped")


def read_junit(path):
    results = Results(set(), set(), set(), set())
    for case in ElementTree.parse(path).getroot():
        if case.find("failure") is not None:
            verdict = results.failed
        elif (skipped := case.find("skipped")) is None:
            verdict = results.passed
        else:
            differs = skipped.get("message").startswith("differs: ")
            verdict = results.differs if differs else results.skipped
        verdict.add(case.get("name"))
    return results


def conform(host, agent, arguments=(), timeout=120):
    """`agent` is a softrvt-agent that has just been started."""
    agent.wait_until(lambda: agent.stdout.endswith("\n"), "its address")
    address = re.search(r"serving \S+ on (\S+)", agent.stdout)[1]
    junit = host.directory / "conform.xml"
    suite = host.execute(["softrvt", "conform", "--agent", address, "--junit", junit, *arguments],
                         status=None, timeout=timeout)
    print(suite.stdout)
    assert suite.status in (0, 1), suite.stderr
    if outputs := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):
        shutil.copy(junit, outputs)
    results = read_junit(junit)
    assert suite.status == bool(results.failed)
    agent.finish()
    return results
