"""Opening a page in a real browser, at the widths of a phone and of a desktop."""

import os
import re
import shutil
import subprocess

import pytest

PROBE = """<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument;
  const broken = [...page.images].filter(image => !image.naturalWidth).length;
  const spill = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  const asText = page.body.textContent.includes("<img src=x");
  document.title = `${page.images.length} ${broken} ${spill} ${asText}`;
}</script><iframe src="page.html" width="%d"></iframe>"""


def check_page(html, folder, least_images):
    """Alone in a folder, it has all its images, fits, and shows `<img src=x` as text."""
    assert "<img src=x" not in html
    if not (browser := shutil.which("google-chrome") or shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    (folder / "page.html").write_text(html, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom "
    flags += "no-sandbox" if os.geteuid() == 0 else ""
    for width in (375, 1280):
        (folder / "probe.html").write_text(PROBE % width)
        command = [
            browser,
            *(f"--{flag}" for flag in flags.split()),
            f"--user-data-dir={folder}/p",
        ]
        page = subprocess.check_output(
            [*command, (folder / "probe.html").as_uri()], text=True, timeout=60
        )
        images, *found = re.search("<title>(.*)</title>", page)[1].split()
        assert int(images) >= least_images
        assert found == ["0", "0", "true"]
