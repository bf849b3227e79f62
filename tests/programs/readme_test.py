"""Runs each `sh` block of README.md. A command that is meant to fail ends in `# exits N`."""

import pathlib
import re

import pytest

BLOCKS = re.findall(r"^```sh\n(.*?)^```", pathlib.Path("README.md").read_text(), re.M | re.S)

# These need a checkout, and tests/shipping runs them in one.
NEEDS_CHECKOUT = re.compile(r"(scripts/|git |cd |bazel )")

# The README sleeps while a server starts. On a busy machine no fixed time is enough.
PRELUDE = """
sleep() {
  until ss -Hlnt | grep -q .; do kill -0 $! && command sleep 0.02 || return; done
}
"""
POSTLUDE = "for job in $(jobs -p); do wait $job; done"


def script_of(block):
    lines = [line for line in block.replace("\\\n", "").splitlines()
             if line and not NEEDS_CHECKOUT.match(line)]
    return "\n".join(re.sub(r"(.*?)\s+#.*exits (\d+).*", r"s=0; \1 || s=$?; [ $s = \2 ]", line)
                     for line in lines)


def test_readme_shows_the_main_job():
    assert any("ib_write_bw" in script_of(block) for block in BLOCKS)


@pytest.mark.parametrize("script", [script for script in map(script_of, BLOCKS) if script],
                         ids=lambda script: script[:40])
def test_block(two_hosts, script):
    host, _ = two_hosts()  # the README uses default ports, so it needs a network of its own
    host.execute(["bash", "-ec", f"{PRELUDE}\n{script}\n{POSTLUDE}"], timeout=280)
