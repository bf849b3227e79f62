"""What --stats, --pcap and --trace record of a live run, however it ends."""

import collections
import json
import pathlib
import re
import signal
import subprocess
import sys

from tests.harness import run_pair

RECORD = ["--pcap", "pcap", "--trace", "trace"]
TRANSFER = ["both_ends", "transfer", "spin"]


def tshark(host, *fields, where="frame", lua=None):
    line = ["tshark", "-r", "pcap", "-Y", where, "-T", "fields"]
    line += ["-X", f"lua_script:{lua}"] if lua else []
    line += [word for field in fields for word in ("-e", field)]
    return [row.split("\t") for row in host.execute(line).stdout.splitlines()]


def events(host, name=None):
    lines = (host.directory / "trace").read_text().splitlines()
    assert json.loads(lines[0]) == {"format": "softrvt-trace", "version": 1}
    return [each for each in map(json.loads, lines[1:]) if name in (None, each["event"])]


def test_the_files_of_two_processes_merge(host):
    port = host.free_port()
    pingpong = f"ibv_rc_pingpong -g 0 -n 5 -e -p {port}"
    script = f"{pingpong} & until ss -Hltn | grep -q :{port}; do sleep 0.05; done; "
    process = host.run(["sh", "-c", script + f"{pingpong} 127.0.0.1 && wait $!"], RECORD)
    assert [line["program"] for line in process.stats] == ["ibv_rc_pingpong"] * 2

    packets = tshark(host, "frame.time_delta", "infiniband.bth.opcode", "_ws.malformed")
    assert len(packets) == len(events(host, "send")) == process.total("packets_sent")
    assert all(float(delta) >= 0 and opcode and not bad for delta, opcode, bad in packets)
    times = [each["t"] for each in events(host)]
    assert times == sorted(times)
    assert len({each["host"] for each in events(host)}) == 2


def test_a_capture_holds_the_packets_of_a_peer_that_was_started_apart(host):
    port = host.free_port()
    line = ["ibv_rc_pingpong", "-g", 0, "-n", 5, "-e", "-p", port]
    run_pair(host, ["softrvt", "run", "--stats", "own", *RECORD, *line],
             host, line + ["127.0.0.1"], port)
    own = json.loads((host.directory / "own").read_text())
    assert len(tshark(host, "frame.number")) == own["packets_sent"] + own["packets_received"]
    assert "127.0.0.1 (not traced)" in host.execute(["softrvt", "trace", "trace"]).stdout


def test_a_request_has_one_id_from_its_post_to_its_error_completion(host):
    host.run(TRANSFER, RECORD)
    post = events(host, "post")[-1]
    own = [each for each in events(host)
           if (each.get("cq.id"), each.get("cid")) == (post["cq.id"], post["cid"])]
    kinds = collections.Counter(each["event"] for each in own)
    assert kinds["post"] == kinds["complete"] == kinds["poll"] == 1 and kinds["send"] >= 3
    assert [each["status"] for each in own if "status" in each] == ["REM_ACCESS_ERR"]
    ladder = host.execute(["softrvt", "trace", "trace", "--cid", f"{post['cq.id']}:{post['cid']}"])
    assert re.search(r"\|-- WRITE_FIRST.*>\|.*\|<-+ NAK \(access\)", ladder.stdout, re.DOTALL)


def test_everything_outlasts_sigkill(host):
    process = host.run(["both_ends", "crash", "spin"], RECORD, status=-signal.SIGKILL)
    assert process.total("tid_write_segments") >= 2
    assert len(tshark(host, "frame.number")) == process.total("packets_sent")
    assert events(host)[-1]["event"] == "qp-destroy"


def test_a_file_that_cannot_grow_ends_the_recording_and_not_the_program(host):
    process = host.run(["prlimit", f"--fsize={100 << 10}", "sh", "-c",
                        "exec 2>&1; both_ends transfer spin"], ["--pcap", "pcap"], status=None)
    assert process.status == 0 and "this recording ends here" in process.stdout
    assert 0 < len(tshark(host, "frame.number")) < process.total("packets_sent")


def test_a_full_disk_under_the_named_file_is_reported(host):
    process = host.run(TRANSFER, ["--pcap", "/dev/full"], status=None)
    assert process.status != 0 and "No space left" in process.stderr
    assert process.total("packets_sent") > 0


def test_a_rule_that_never_fired_is_reported(host):
    process = host.run(TRANSFER, ["--fault", "drop 1st send", "--fault", "drop 1st atomic"])
    assert re.findall("'(.*)' never fired", process.stderr) == ["drop 1st atomic"]
    assert process.total("packets_dropped_by_fault") == 1


def test_the_dissector_agrees_with_the_trace(host, prefix):
    host.run(TRANSFER, ["--virtual", "--seed", 1, "--fault", "drop last tid-write-data", *RECORD])
    lua = prefix / "share/softrvt/wireshark/softrvt.lua"
    rows = tshark(host, "tid.verbs_qp", "tid.generation", "tid.sequence", "tid.rkey",
                  "tid.entry.pages", "opfn.segment_pages", "_ws.lua.error", lua=lua)
    # As a field, Wireshark 4.4 gives a column as it was before the dissector ran.
    infos = host.execute(["tshark", "-r", "pcap", "-X", f"lua_script:{lua}",
                          "-o", 'gui.column.format:"Info","%i"']).stdout.splitlines()
    opcodes = set()
    for info, (qp, generation, sequence, rkey, pages, segment, error), sent in zip(
            infos, rows, events(host, "send"), strict=True):
        assert not error
        assert segment == ("64" if sent["kind"].startswith("opfn") else "")
        if not sent["opcode"].startswith("TID"):
            continue
        opcodes.add(sent["opcode"])
        assert info.startswith(sent["opcode"].replace("_", " ") + " QP=")
        assert int(qp, 16) == sent["to_qp"]
        if generation:
            assert (int(generation), int(sequence)) == (sent["generation"], sent["sequence"])
        if "remote" in sent:
            assert int(rkey, 16) == sent["remote"]["key"]
        if sent["opcode"] in ("TID_WRITE_RESP", "TID_READ_REQ"):
            assert sum(map(int, pages.split(","))) == 64
    assert len(opcodes) == 8


FLOOD = """
import random, socket, sys, time
with socket.socket(type=socket.SOCK_DGRAM) as sender:
    for i in range(20000):
        sender.sendto(random.randbytes(random.randrange(1200)), ("127.0.0.1", int(sys.argv[1])))
        if i % 50 == 0:
            time.sleep(0.001)
"""


def test_junk_on_its_socket_is_counted_and_grows_no_memory(host):
    process = host.start(["both_ends", "linger", "spin"], stdin=subprocess.PIPE)
    process.wait_for_output("\n")
    pid, qpn = map(int, re.search(r"pid (\d+) qp (\d+)", process.stdout).groups())
    sizes = []
    for _ in range(2):
        host.execute([sys.executable, "-c", FLOOD, qpn >> 8])
        status = pathlib.Path(f"/proc/{pid}/status").read_text()
        sizes.append(int(re.search(r"VmData:\s*(\d+)", status)[1]))
    process.popen.stdin.close()
    stats, = process.finish().stats
    assert sizes[0] == sizes[1]
    assert stats["drops"]["malformed"] + stats["drops"]["bad-icrc"] > 1000
    assert stats["packets_received"] - stats["packets_dropped_on_receipt"] <= stats["packets_sent"]
