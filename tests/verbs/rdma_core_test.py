"""One build of the provider under other releases of rdma-core, which micromamba installs."""

import re
import shutil
import subprocess

import pytest

from tests.harness import run_pair


@pytest.fixture
def use_rdma_core(host, prefix):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not installed")

    def use(release):
        root = prefix.parent / "rdma-core"
        subprocess.run(["micromamba", "create", "--quiet", "--yes", "--root-prefix", root,
                        "--name", f"v{release}", "--channel", "conda-forge",
                        f"rdma-core={release}"], check=True, umask=0o022)
        libraries = root / "envs" / f"v{release}" / "lib"
        host.environment["LD_LIBRARY_PATH"] = str(libraries)
        loaded = host.execute(["ldd", shutil.which("ibv_devices")]).stdout
        assert re.search(rf"libibverbs.so.1 => {libraries}", loaded)

    return use


@pytest.mark.parametrize("release", [53, 59, 65])
def test_release(host, use_rdma_core, release):
    use_rdma_core(release)
    verbs = host.run(["verbs_cases", "--gtest_filter=-Limits.Count*"]).stdout
    assert ("OK ] Memory.ExtendedRegistration" in verbs) == (release >= 59)
    calls = host.run(["rdma_cm_calls", "--gtest_filter=*Groups:*AddressInformation*"]).stdout
    assert ("SKIPPED" not in calls) == (release >= 60)

    port = host.free_port()
    line = ["ibv_rc_pingpong", "-p", port, "-e", "-N", "-n", 100]
    _, client = run_pair(host, line, host, line + [host.address], port, ["--loss", "1%"])
    assert client.total("packets_sent") > 100

    line = ["rping", "-a", host.address, "-p", port, "-C", 10, "-V"]
    _, client = run_pair(host, line + ["-s"], host, line + ["-c"], port, protocol="rdma_cm")
    assert client.total("packets_sent") > 10
