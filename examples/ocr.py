"""Prints the text in an image. The client is written for Paddle, and nothing here names oarlock.

pip install rapidocr-paddle
python -m oarlock.compat examples/ocr.py page.png
"""

import sys

from rapidocr_paddle import RapidOCR

lines, _ = RapidOCR()(sys.argv[1])
for _, text, _ in lines or []:
    print(text)
