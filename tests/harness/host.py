"""A place to run commands: this machine, or a network namespace that stands in for another."""

import functools
import itertools
import os
import random
import re
import socket
import subprocess

from tests.harness.process import PATIENCE_SECONDS, Process

NOBODY = 65534
USER, GROUP = (NOBODY, NOBODY) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
AS_USER = (["setpriv", f"--reuid={USER}", f"--regid={GROUP}", "--clear-groups"]
           if os.geteuid() == 0 else [])
NEW_NAMESPACES = ["unshare", "--map-root-user", "--net"]
# Gives up the rights of the namespace's root, which only the harness needs.
UNPRIVILEGED = ["unshare", f"--map-user={USER}", f"--map-group={GROUP}"]

_serial = itertools.count(1)


@functools.cache
def namespaces_work():
    probe = AS_USER + NEW_NAMESPACES + ["sh", "-c", 'ip link set lo up && "$@" true', "sh"]
    return subprocess.run(probe + UNPRIVILEGED, capture_output=True, cwd="/").returncode == 0


def _words(argv):
    return [str(word) for word in argv]


class Host:
    """Commands are lists of anything that str() takes. They start in `directory`."""

    address = "127.0.0.1"

    def __init__(self, directory, environment):
        self.directory = directory
        self.environment = environment
        self.processes = []
        self._holder = None
        self._enter = AS_USER

    def start(self, argv, options=(), **spawn):
        """Starts `softrvt run OPTIONS --stats FILE -- ARGV`."""
        stats = self.directory / f"{next(_serial)}.stats"
        line = ["softrvt", "run", *options, "--stats", stats, "--", *argv]
        return self.spawn(line, stats_file=stats, **spawn)

    def run(self, argv, options=(), status=0, timeout=PATIENCE_SECONDS, **spawn):
        return self.start(argv, options, **spawn).finish(status, timeout)

    def spawn(self, argv, env=None, **popen):
        """Starts ARGV as it is. `env` adds to the environment."""
        prefix = self._enter + (UNPRIVILEGED if self._holder else [])
        prefix += ["setpriv", "--pdeathsig=KILL"]
        popen.setdefault("cwd", self.directory)
        process = Process(prefix, _words(argv), self.directory / f"{next(_serial)}.log",
                          env=self.environment | (env or {}), **popen)
        self.processes.append(process)
        return process

    def execute(self, argv, status=0, timeout=PATIENCE_SECONDS, **spawn):
        return self.spawn(argv, **spawn).finish(status, timeout)

    def free_port(self):
        """A port free for TCP and UDP, below the range from which the kernel picks."""
        while True:
            port = random.randrange(10000, 32000)
            with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
                try:
                    tcp.bind(("127.0.0.1", port))
                    udp.bind(("127.0.0.1", port))
                    return port
                except OSError:
                    continue

    def wait_for_port(self, server, port, protocol="tcp"):
        """Waits until `server` listens. The protocol is "tcp", "udp" or "rdma_cm"."""
        if protocol == "rdma_cm":
            server.wait_until(lambda: port in self._service_ports(), f"listening on {port}")
            return
        query = ["ss", "-Hln", f"--{protocol}", f"sport = :{port}"]
        server.wait_until(lambda: self._output_of(query), f"listening on {port}")

    def _service_ports(self):
        """Those that have a listener, from the locks that provider/ucma/port_space.cc takes."""
        namespace = self._output_of(["stat", "-Lc", "%i", "/proc/self/ns/net"]).strip()
        locks = self._output_of(["cat", "/proc/locks"])
        offsets = map(int, re.findall(rf"OFDLCK .*:{namespace} (\d+)", locks))
        return {offset >> 45 & 0xffff for offset in offsets if offset >> 17 & 1}

    def administer(self, *argv):
        """Runs a command such as ip or ethtool with the rights of the namespace's root."""
        assert self._holder, "only a private namespace may be changed"
        return self._output_of(argv)

    def isolate(self, beside=None):
        """Moves into a new network namespace, which a link can join to that of `beside`."""
        enter = beside._enter + ["unshare", "--net"] if beside else AS_USER + NEW_NAMESPACES
        self._holder = subprocess.Popen(
            enter + ["sh", "-c", "ip link set lo up && echo ready && exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/")
        assert self._holder.stdout.readline() == b"ready\n"
        self._enter = AS_USER + ["nsenter", f"--target={self._holder.pid}", "--user", "--net",
                                 "--preserve-credentials"]

    def enter_with(self, command, address, address6):
        """Stands for a place made elsewhere, which `command` followed by a program reaches."""
        self._enter, self.address, self.address6 = command, address, address6

    def link_to(self, other, mtu):
        """Joins two isolated hosts by a veth pair, which both call eth0."""
        self.administer("ip", "link", "add", "name", "eth0", "type", "veth",
                        "peer", "name", "eth0", "netns", other._holder.pid)
        for number, host in enumerate([self, other], start=1):
            host.address, host.address6 = f"10.77.0.{number}", f"fd77::{number}"
            host.administer("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.administer("ip", "address", "add", f"{host.address6}/64", "dev", "eth0", "nodad")
            host.administer("ip", "link", "set", "eth0", "mtu", mtu, "up")

    def close(self):
        for process in self.processes:
            process.stop()
            print(process)  # pytest shows it if the test failed
        if self._holder:
            self._holder.communicate()

    def _output_of(self, argv):
        return subprocess.check_output(self._enter + _words(argv), text=True, cwd="/")


def run_pair(server_host, server_argv, client_host, client_argv, port, options=(),
             protocol="tcp", timeout=PATIENCE_SECONDS):
    """Runs a server, then its client, and expects both to exit 0. Two hosts each get --addr."""
    def options_for(host):
        return [*options] if server_host is client_host else [*options, "--addr", host.address]

    server = server_host.start(server_argv, options_for(server_host))
    server_host.wait_for_port(server, port, protocol)
    client = client_host.run(client_argv, options_for(client_host), timeout=timeout)
    return server.finish(timeout=timeout), client
