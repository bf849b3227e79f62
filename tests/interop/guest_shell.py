"""Runs commands in the guest, so that one boot serves every test.

    guest_shell.py serve ADDRESS          in the guest
    guest_shell.py call ADDRESS ARGV...   in rxe-guest's namespace, the guest's only network
"""

import contextlib
import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading

PORT = 7000
END_OF_OUTPUT = b"\0"  # the exit status follows


class Command(socketserver.StreamRequestHandler):
    def handle(self):
        job = subprocess.Popen(json.loads(self.rfile.readline()), stdin=subprocess.DEVNULL,
                               stdout=self.connection, stderr=self.connection,
                               start_new_session=True)
        threading.Thread(target=self.kill_when_abandoned, args=[job], daemon=True).start()
        status = job.wait()
        with contextlib.suppress(OSError):
            self.wfile.write(END_OF_OUTPUT + str(status).encode())
            self.connection.shutdown(socket.SHUT_RDWR)

    def kill_when_abandoned(self, job):
        with contextlib.suppress(OSError):
            self.connection.recv(1)
        if job.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def call(address, argv):
    with socket.create_connection((address, PORT)) as connection:
        connection.sendall(json.dumps(argv).encode() + b"\n")
        for line in connection.makefile("rb"):
            output, ended, status = line.partition(END_OF_OUTPUT)
            os.write(sys.stdout.fileno(), output)
            if ended:
                return int(status)
    return "the guest went away"


if __name__ == "__main__":
    mode, address, *command = sys.argv[1:]
    if mode == "call":
        sys.exit(call(address, command))
    socketserver.ThreadingTCPServer((address, PORT), Command).serve_forever()
