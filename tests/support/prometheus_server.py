"""A real Prometheus on a free local port."""

import contextlib
import json
import re
import subprocess
import time
import urllib.parse
import urllib.request

import yaml

from tests.support.tools import require

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, url):
        self.url = url

    def api(self, path, **parameters):
        with _DIRECT.open(
            f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}", timeout=60
        ) as answer:
            return json.load(answer)["data"]

    def query(self, expr, **parameters):
        """Pairs of labels and value."""
        return [
            (row["metric"], float(row["value"][1]))
            for row in self.api("query", query=expr, **parameters)["result"]
        ]


@contextlib.contextmanager
def running(directory, config=None):
    """Its data is in `directory`/data."""
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config or {}))
    log = directory / "prometheus.log"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    flags += ["--storage.tsdb.retention.time=100y", "--enable-feature=exemplar-storage"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [require("prometheus"), *flags], cwd=directory, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 60
        while not (
            "ready to receive web requests" in (text := log.read_text())
            and (address := re.search(r'"Listening on" address=(\S+)', text))
        ):
            assert process.poll() is None, text
            assert time.monotonic() < deadline, text
            time.sleep(0.05)
        yield Server(f"http://{address[1]}")
    finally:
        process.kill()
        process.wait()
