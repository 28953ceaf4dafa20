import json
import re
import subprocess

from export.made import attack, hostile
from fumehood.export import export

POLICY = re.compile(r'<meta http-equiv="Content-Security-Policy"[^>]*>')
# Opens each page in a frame, follows a number's link, and writes down what it sees.
DRIVER = """<!doctype html><body>%s<script>
onload = () => {
  const seen = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, code = page.querySelector("#step-1 .code");
    const folded = code?.offsetHeight === 0;
    page.querySelector("a.number")?.click();
    const drawn = [...page.images].filter(image => image.naturalWidth).length;
    seen[frame.name] = {ran: !!frame.contentWindow.ran, folded, revealed: code?.offsetHeight > 0, drawn};
  }
  document.title = JSON.stringify(seen);
};
</script>"""


def test_a_hostile_report_runs_and_fetches_nothing(chromium, listener, tmp_path):
    address = f"http://127.0.0.1:{listener.server_port}"

    def report(name):
        return export(hostile(tmp_path, f"{address}/{name}")).content.decode()

    policy = POLICY.search(report("any"))[0]
    pages = {
        "report": report("report"),
        "escaping_alone": POLICY.sub("", report("escaping_alone")),
        "policy_alone": policy + attack(f"{address}/policy_alone"),
        "control": attack(f"{address}/control"),
    }
    for name, page in pages.items():
        (tmp_path / f"{name}.html").write_text(page, "utf-8", "replace")
    frames = "".join(f'<iframe name="{name}" src="{name}.html"></iframe>' for name in pages)
    (tmp_path / "driver.html").write_text(DRIVER % frames)
    options = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-proxy-server"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
        *("--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"),
    ]
    command = [chromium, *options, (tmp_path / "driver.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    seen = json.loads(re.search("<title>(.*)</title>", done.stdout)[1])

    assert seen["report"] == {"ran": False, "folded": True, "revealed": True, "drawn": 2}
    assert [name for name in pages if seen[name]["ran"]] == ["control"]
    assert {path.split("/")[1] for path in listener.asked} == {"control"}
    assert {"/control/img", "/control/link", "/control/frame"} <= listener.asked
