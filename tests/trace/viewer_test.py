"""softrvt trace."""

import json
import pathlib
import re

import pytest

VERSION_1 = pathlib.Path("tests/trace/resync_v1.jsonl").read_bytes()
HEADER, *LINES = VERSION_1.splitlines(keepends=True)


def show(host, *contents, options=(), status=0):
    names = [f"{number}.jsonl" for number in range(len(contents))]
    for name, content in zip(names, contents):
        (host.directory / name).write_bytes(content)
    return host.execute(["softrvt", "trace", *names, *options], status)


def trace_of(*records):
    return HEADER + "".join(json.dumps(record) + "\n" for record in records).encode()


def test_version_1_shows_a_recovery_in_order(host):
    assert re.search(r"""
        post\ WRITE\ 4\ KiB .* \|--\ TID_WRITE_REQ\ psn\ 2\ -+>\| .*
        hold\ MR\ 1\ for\ incoming-tid-write .* \|<-+\ TID_WRITE_RESP .*
        TID_WRITE_DATA_LAST\ flow\ \d+:3\ -+X\|\ dropped .* tid-retry\ timer\ expires .*
        TID_RESYNC .* TID_WRITE_DATA_LAST\ flow\ \d+:0\ \(again\) .* release\ MR\ 1 .*
        complete\ WRITE:\ SUCCESS""", show(host, VERSION_1).stdout, re.VERBOSE | re.DOTALL)


def test_following_joins_the_responders_side_and_leaves_out_the_rest(host):
    text = show(host, VERSION_1, options=["--cid", "1:2"]).stdout
    assert set(re.findall(r" (\d+:\d+) +\|", text)) == {"1:2"}
    assert text.count("TID_WRITE_RESP") == 2 and text.count("TID_ACK") == 3
    assert "incoming-tid-write" in text and "timer expires" in text and "OPFN" not in text
    assert "no work request" in show(host, VERSION_1, options=["--cid", 99], status=1).stderr


def test_a_run_of_packets_is_one_row_unless_every_packet_is_wanted(host):
    assert ":0..1 x2" in show(host, VERSION_1).stdout
    assert show(host, VERSION_1, options=["--every-packet"]).stdout.count("TID_WRITE_DATA") == 5


def test_the_files_of_two_hosts_join(host):
    parts = [HEADER + b"".join(line for line in LINES if json.loads(line)["host"] == name)
             for name in "ab"]
    follow = ["--cid", "1:2"]
    assert show(host, *parts, options=follow).stdout == show(host, VERSION_1, options=follow).stdout


def test_a_loss_without_a_record_is_found(host):
    def packet(event, time, psn):
        return {"t": time, "host": "ab"[event == "receive"], "event": event, "from": "a:1",
                "to": "b:1", "opcode": "SEND_ONLY", "psn": psn}

    rows = show(host, trace_of(packet("send", 1, 0), packet("send", 2, 1), packet("receive", 3, 1),
                               packet("send", 4, 0), packet("receive", 5, 0))).stdout.splitlines()
    assert ["never arrived" in row for row in rows[1:]] == [True, False, False]


@pytest.mark.parametrize("tail", [b"", b"\0" * 5000])
def test_a_cut_trace_opens_up_to_the_cut(host, tail):
    whole = HEADER + b"".join(LINES[:40])
    cut = show(host, whole + LINES[40][:30] + tail)
    assert "0.jsonl:42: the trace is cut off" in cut.stderr
    assert cut.stdout == show(host, whole).stdout


def test_crlf_a_byte_order_mark_and_newer_events_read_the_same(host):
    other = b"\xef\xbb\xbf" + VERSION_1.replace(b"}\n", b',"new":[1]}\r\n')
    other += b'{"t":1,"host":"a","event":"from-a-later-release"}\n'
    assert show(host, other).stdout == show(host, VERSION_1).stdout


@pytest.mark.parametrize("content, message", [
    (b"", "0.jsonl:1: expected the first line of a softrvt trace"),
    (b'{"format":"softrvt-trace","version":2}\n', "format version 2"),
    (HEADER + b"junk\n" + LINES[0], "0.jsonl:2: expected a JSON object"),
    (trace_of({"t": -1, "host": "a", "event": "mark"}), 'expected a whole number for "t"'),
    (HEADER + b" " * (2 << 20), "0.jsonl:2: expected a line of at most 1 MiB"),
], ids=range(5))
def test_bad_input_is_named(host, content, message):
    assert message in show(host, content, status=2).stderr


def test_a_trace_past_the_limit_is_refused(host):
    with (host.directory / "huge").open("wb") as file:
        file.truncate((256 << 20) + 1)
    assert "256 MiB" in host.execute(["softrvt", "trace", "huge"], status=2).stderr


def test_text_stays_text(host):
    markup = "</script><img src=x>\x1b[2J"
    trace = trace_of({"t": 0, "host": markup, "event": "problem", "text": markup})
    assert "\x1b" not in show(host, trace).stdout
    show(host, trace, options=["--html", "page.html"])
    page = (host.directory / "page.html").read_text()
    assert "<img" not in page and not re.search(r"https?:|\b(src|href)=\"", page)
    data = json.loads(re.search('application/json">(.*?)</script>', page, re.DOTALL)[1])
    assert data["rows"][0]["text"] == data["lanes"][0]["title"] == markup


def test_the_page_does_not_replace_its_trace(host):
    show(host, VERSION_1, options=["--html", "0.jsonl"], status=2)
    assert (host.directory / "0.jsonl").read_bytes() == VERSION_1
