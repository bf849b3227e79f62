"""What the scripts do on a machine that is not the developers'. Nothing here builds or installs."""

import os
import shutil
import subprocess

import pytest

TOOLS = ["awk", "cat", "dirname", "env", "fold", "g++", "grep", "sed", "sort"]


@pytest.fixture
def tools(tmp_path):
    """The whole of PATH: common commands, and no package manager."""
    for name in TOOLS:
        (tmp_path / name).symlink_to(shutil.which(name))
    return tmp_path


def fake(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


def run(tools, *argv, **variables):
    return subprocess.run(argv, env={"PATH": str(tools), "HOME": str(tools), **variables},
                          cwd=".", capture_output=True, text=True, timeout=60)


def test_system_without_apt_is_told_the_packages(tools):
    result = run(tools, "scripts/install-packages", "build")
    assert result.returncode == 1
    assert "libibverbs-dev" in result.stderr and "SOFTRVT_HAVE_PACKAGES=1" in result.stderr
    trusting = run(tools, "scripts/install-packages", "build", SOFTRVT_HAVE_PACKAGES="1")
    assert trusting.returncode == 0


def test_apt_that_lacks_a_package_installs_nothing(tools):
    fake(tools, "dpkg-query", 'case "$*" in *libisal-dev) ;; *) echo "<installed>" ;; esac')
    fake(tools, "sudo", 'exec "$@"')
    fake(tools, "apt-get", f'echo "$*" >>{tools}/calls; echo "E: no such package" >&2; exit 100')
    result = run(tools, "scripts/install-packages", "build")
    assert result.returncode == 1
    assert "libisal-dev" in result.stderr and "libibverbs-dev" not in result.stderr
    calls = (tools / "calls").read_text().splitlines()
    assert [call for call in calls if " install " in call and "--simulate" not in call] == []


@pytest.mark.skipif(not os.path.exists("/usr/bin/bazel-4"), reason="needs Debian's Bazel")
def test_debians_bazel_comes_before_the_one_on_path(tools):
    fake(tools, "bazel", "echo another")
    result = run(tools, "/bin/bash", "-x", "scripts/bazel", "--nosuch_option", "version",
                 USE_BAZEL_VERSION="9.0.0")
    assert "exec /usr/bin/bazel-4 --nohome_rc --nosuch_option version" in result.stderr
    assert "another" not in result.stdout


def test_bazel_variable_comes_first(tools):
    fake(tools, "chosen", 'echo "chosen $*"')
    result = run(tools, "scripts/bazel", "build", "//a", BAZEL="chosen")
    assert result.stdout == "chosen build //a\n"
