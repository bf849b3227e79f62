"""A user's project, whose one test has a lifetime bug if the file `faulty` is beside it."""

import pathlib
import re


def recipe(language):
    """The one block of docs/ci.md in that language."""
    text = pathlib.Path("docs/ci.md").read_text()
    [block] = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    return block


def write(host, files):
    flag = host.directory / "faulty"
    files = files | {"my_test": f"#!/bin/sh\nexec lifetime reuse-after-delivery $(cat {flag})\n"}
    for name, text in files.items():
        (host.directory / name).write_text(text)
        (host.directory / name).chmod(0o755)
    flag.write_text("")
    flag.chmod(0o644)


def passes_until_the_bug_is_planted(host, argv):
    host.execute(argv)
    (host.directory / "faulty").write_text("faulty")
    run = host.execute(argv, status=None)
    assert run.status != 0 and "send-buffer-modified" in run.stdout + run.stderr
