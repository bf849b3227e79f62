"""The page of `softrvt trace --html`, as Chromium draws it."""

import json
import os
import pathlib
import subprocess

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--window-size=1400,1600"]
CLICK = """<script>
[...document.querySelectorAll("text")].find((text) => text.textContent.startsWith("TID_RESYNC"))
  .dispatchEvent(new MouseEvent("click", {bubbles: true}));
</script>"""


def test_the_page_draws_the_ladder_and_follows_a_click(host, tmp_path):
    markup = "</script><b>bold</b>"
    note = {"t": 0, "host": "a", "event": "problem", "text": markup}
    trace = pathlib.Path("tests/trace/resync_v1.jsonl").read_text() + json.dumps(note) + "\n"
    (host.directory / "trace").write_text(trace)
    host.execute(["softrvt", "trace", "trace", "--html", "page.html"])
    page = tmp_path / "page.html"
    page.write_text((host.directory / "page.html").read_text() + CLICK)

    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    dom = subprocess.run(
        ["chromium", *FLAGS, *as_root, f"--user-data-dir={tmp_path}/profile", "--dump-dom",
         page.as_uri()],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)}, check=True, timeout=240,
        capture_output=True, text=True).stdout
    drawn = dom[:dom.index('<script id="data"')]
    assert drawn.count('class="bar ') == trace.count('"mr-get"') > 0
    assert drawn.count('class="lost ') == 1
    assert "tid-retry timer expires" in drawn
    assert "&lt;/script&gt;&lt;b&gt;bold" in drawn and "<b>" not in drawn
    assert "Following cq.id 1, cid 2 of a" in drawn
