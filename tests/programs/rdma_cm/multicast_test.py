"""librdmacm's mckey, between processes."""

GROUP = "239.7.7.7"


def test_every_member_hears_and_no_other(host):
    line = ["stdbuf", "-oL", "mckey", "-C", 20, "-m"]
    groups = [GROUP, "ff0e::7"]
    members = [host.start([*line, group], ["--host", number])
               for group in groups for number in (0, 0, 2)]
    stranger = host.start([*line, "239.7.7.8"])
    for receiver in [*members, stranger]:
        receiver.wait_for_output("joined dgid")
    for sender in [host.start([*line, group, "-s", "-o"]) for group in groups]:
        assert sender.finish().total("packets_sent") == 20
    for member in members:
        assert member.finish().total("packets_received") == 20
    stranger.stop()
    assert stranger.total("packets_received") == 0


def test_a_lost_packet_is_lost_for_good(host):
    job = virtual_job(host, "drop 3rd send", [1])
    assert received(job) == [0, 19]


def test_failures_reach_only_the_members_that_they_name(host):
    job = virtual_job(host, "partition 0 from 1", [0, 2], sender=1)
    assert received(job) == [0, 0, 20]


def test_a_member_outlasts_a_change_of_its_gid(host):
    job = virtual_job(host, "change gid at 4s on host 1", [1], delay=2)
    assert received(job) == [0, 20]


def virtual_job(host, fault, receivers, sender=0, delay=1):
    """mckey sleeps for three seconds between joining and sending."""
    line = f"timeout 10 mckey -C 20 -m {GROUP}"
    script = "".join(f"softrvt run --host {number} -- {line} & " for number in receivers)
    script += f"sleep {delay}; softrvt run --host {sender} -- {line} -s -o; wait"
    return host.run(["sh", "-c", script], ["--virtual", "--fault", fault])


def received(job):
    return sorted(line["packets_received"] for line in job.stats)
