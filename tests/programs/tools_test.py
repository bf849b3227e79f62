"""What people type first on a machine with an adapter."""

import pytest

DEVICE = "/sys/class/infiniband/softrvt0"


def shell(host, script, options=(), shell="bash"):
    run = host.run([shell, "-ec", script], options)
    assert run.stderr == ""
    return run.stdout


@pytest.mark.parametrize("script, expected", [
    ("ls -l /dev/infiniband | tail -n +2 | cut -c1-10", "crw-rw-rw- crw-rw-rw-"),
    ("ls -lR /sys/class/infiniband >/dev/null; ls /sys/class/infiniband/", "softrvt0"),
    ("echo /dev/infiniband/*", "/dev/infiniband/rdma_cm /dev/infiniband/uverbs0"),
    ("cat /sys/class/infiniband/*/ports/*/state", "4: ACTIVE"),
    ("find /dev/infiniband -type c | sort", "/dev/infiniband/rdma_cm /dev/infiniband/uverbs0"),
    ("find /sys/class/infiniband /dev/infiniband -type s", ""),
    ("find /sys/class/infiniband/ -name node_guid", f"{DEVICE}/node_guid"),
    (f"cd {DEVICE}/ports; cat 1/link_layer; env pwd -P", f"Ethernet {DEVICE}/ports"),
    ("cd /dev; ls infiniband; cd infiniband; test -c uverbs0", "rdma_cm uverbs0"),
    ("cd /sys/class/net; ls ../infiniband", "softrvt0"),
    (f"realpath {DEVICE}/ports/../device", f"{DEVICE}/device"),
    ("test -d /dev/infiniband -a ! -e /dev/infiniband/uverbs1 -a ! -e /dev/infinibandx", ""),
    ("mkdir -p sys/class/infiniband/mine; ls sys/class/infiniband", "mine"),
])
@pytest.mark.parametrize("program", ["sh", "bash"])
def test_directories_under_a_shell(host, program, script, expected):
    assert shell(host, script, shell=program).split() == expected.split()


def test_directories_under_python(host):
    script = f"""
import errno, glob, os, pathlib, socket, stat
assert sorted(os.listdir("/dev/infiniband")) == ["rdma_cm", "uverbs0"]
assert all(stat.S_ISCHR(each.stat().st_mode) for each in os.scandir("/dev/infiniband"))
assert pathlib.Path("/dev/infiniband/uverbs0").is_char_device()
assert glob.glob("/sys/class/infiniband/*") == ["{DEVICE}"]
assert "node_guid" in dict((top, files) for top, _, files in os.walk("{DEVICE}"))["{DEVICE}"]
assert os.path.realpath("{DEVICE}") == "{DEVICE}"
socket.socket(socket.AF_UNIX).bind("rdma_cm")
try:
    open("rdma_cm")
except OSError as error:
    print(errno.errorcode[error.errno], stat.S_ISSOCK(os.stat("rdma_cm").st_mode))
os.chdir("{DEVICE}")
assert os.getcwd() == "{DEVICE}"
"""
    assert host.run(["/usr/bin/python3", "-c", script]).stdout == "ENXIO True\n"


def test_directories_under_libc(host):
    assert sorted(host.run(["path_calls"]).stdout.splitlines()) == [
        "ftw /dev/infiniband 0",
        "ftw /dev/infiniband/rdma_cm 1",
        "ftw /dev/infiniband/uverbs0 1",
        f"glob {DEVICE}/ports/1/state",
        "nftw /dev/infiniband infiniband 0 0",
        "nftw /dev/infiniband/rdma_cm rdma_cm 1 1",
        "nftw /dev/infiniband/uverbs0 uverbs0 1 1",
        f"realpath {DEVICE}/device",
    ]
