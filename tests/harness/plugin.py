"""The fixtures."""

import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

from tests.harness.host import GROUP, USER, Host, namespaces_work


def pytest_addoption(parser):
    parser.addoption("--program", action="append", default=[], help="a binary to put on PATH")


@pytest.fixture(scope="session")
def prefix(request):
    """The installed tree, outside the checkout, where an ordinary user can reach it."""
    with tempfile.TemporaryDirectory(prefix="softrvt-test-", dir="/tmp") as name:
        root = pathlib.Path(name)
        root.chmod(0o755)
        for folder in ("prefix", "programs"):
            (root / folder).mkdir()
            (root / folder).chmod(0o755)
        subprocess.run(["tar", "-xpf", "packaging/tree.tar", "-C", root / "prefix"], check=True)
        for program in request.config.getoption("--program"):
            os.chmod(shutil.copy(program, root / "programs"), 0o755)
        yield root / "prefix"


@pytest.fixture
def new_host(prefix):
    """Makes hosts on this machine's own network. Those of one test share a directory."""
    directory = pathlib.Path(tempfile.mkdtemp(dir=prefix.parent))
    os.chown(directory, USER, GROUP)
    environment = {
        "PATH": f"{prefix}/bin:{prefix.parent}/programs:{os.environ['PATH']}",
        "HOME": str(directory),
        "TMPDIR": str(directory),
        "LC_ALL": "C.UTF-8",
    }
    hosts = []

    def make():
        hosts.append(Host(directory, environment))
        return hosts[-1]

    yield make
    for host in hosts:
        host.close()
    shutil.rmtree(directory)


@pytest.fixture
def host(new_host):
    """A host with loopback: in a network namespace of its own, unless those are forbidden."""
    host = new_host()
    if namespaces_work():
        host.isolate()
    return host


@pytest.fixture
def two_hosts(new_host):
    """two_hosts(mtu) gives two network namespaces joined by a veth pair."""
    if not namespaces_work():
        pytest.skip("this machine does not let users make network namespaces")

    def make(mtu=1500):
        first, second = new_host(), new_host()
        first.isolate()
        second.isolate(beside=first)
        first.link_to(second, mtu)
        return first, second

    return make
