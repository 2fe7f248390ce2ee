"""Serve a saved detector over HTTP, on this computer only.

python examples/serve.py my.safetensors 8000
curl --data-binary @photo.jpg http://127.0.0.1:8000
"""

import io
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

import malcom

MAX_BYTES = 20_000_000


def make_server(path: str, port: int) -> ThreadingHTTPServer:
    detector = malcom.load(path)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                length = int(self.headers.get("Content-Length", 0))
                if not 0 < length <= MAX_BYTES:
                    raise ValueError(f"Send one image of at most {MAX_BYTES:,} bytes.")
                verdicts = detector.assess(Image.open(io.BytesIO(self.rfile.read(length))))
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                return self.send_error(400, explain=str(error))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(verdicts.iloc[0].to_json().encode())
            return None

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    make_server(sys.argv[1], int(sys.argv[2])).serve_forever()
