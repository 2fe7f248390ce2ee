"""Reading an exported file without a browser."""

import base64
import gzip
import json
import re


def unpacked(page):
    """The body and the views of an exported `page`."""
    packed = re.search('id="content">(.*?)<', page)[1]
    runs, text = gzip.decompress(base64.b64decode(packed)).decode().split("\n")
    runs = json.loads(runs)
    return json.loads(re.sub("\0(\\d+)\0", lambda number: runs[int(number[1])], text))
