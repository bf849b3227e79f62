"""What tshark makes of a capture."""

import collections
import subprocess

Packet = collections.namedtuple("Packet", "ip_id port opcode complaint")
FIELDS = ["ip.id", "udp.dstport", "infiniband.bth.opcode", "_ws.malformed"]
# These guess at a protocol inside the payload, which here is random bytes.
GUESSERS = ["rpcordma", "smb_direct", "iser", "nvme-rdma", "lnet", "smc", "infiniband_sdp", "fcoib"]


def dissect(capture, display_filter="udp"):
    argv = ["tshark", "-n", "-r", capture, "-Y", display_filter, "-Tfields", "-Eoccurrence=f"]
    argv += [word for field in FIELDS for word in ("-e", field)]
    argv += [word for guesser in GUESSERS for word in ("--disable-protocol", guesser)]
    argv += ["--disable-heuristic", "eth_over_ib", "--disable-heuristic", "mellanox_eoib"]
    # A capture that is still being written may end in mid-packet, so the status is no guide.
    result = subprocess.run(argv, capture_output=True, text=True)
    assert result.stdout, result.stderr
    rows = [line.split("\t") for line in result.stdout.splitlines()]
    return [Packet(*(int(number, 0) if number else None for number in row[:3]), row[3])
            for row in rows]
