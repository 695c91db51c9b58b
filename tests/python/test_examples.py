import os
import subprocess
import sys
from pathlib import Path

import oarlock
from conftest import ROOT, from_xtask

EXAMPLES = ROOT / "examples"
DRAW = """
from PIL import Image, ImageDraw, ImageFont
page = Image.new("RGB", (640, 160), "white")
ImageDraw.Draw(page).text((30, 50), "Two oars", "black", ImageFont.load_default(48))
page.save("page.png")
"""


def test_an_unchanged_client_reads_an_image(tmp_path):
    python = from_xtask("CLIENT_PYTHON")
    (tmp_path / "oarlock").symlink_to(Path(oarlock.__file__).parent)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
    subprocess.check_call([python, "-c", DRAW], **options)
    read = subprocess.check_output(
        [python, "-m", "oarlock.compat", EXAMPLES / "ocr.py", "page.png"], **options
    )
    assert "".join(read.split()) == "Twooars"


def test_a_worker_shares_its_batches():
    assert (
        subprocess.check_output([sys.executable, EXAMPLES / "worker.py"], timeout=60)
        == b"0 1 2 3 4\n5 6 7 8 9\n"
    )


def test_two_ranks_divide_the_work(command):
    printed = command("launch", "-n", 2, "--", sys.executable, EXAMPLES / "two_ranks.py")
    assert printed.count("0 1 2 3 4 5 6 7 8 9") == 2
