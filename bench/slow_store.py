"""A directory served on loopback as an S3 bucket, at about S3's pace. It checks no signature.

    bench/slow_store.py DIR      prints its port, and serves until it is ended

It answers only what a load and a lookup ask, and lists nothing.
"""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

LATENCY_SECONDS = 0.03
BYTES_A_SECOND = 90e6
PIECE_BYTES = 1 << 20
VERSION = {"ETag": '"1"', "Last-Modified": "Sun, 18 Aug 2024 00:00:00 GMT"}


def object_file(key: str) -> Path:
    return Path(sys.argv[1]) / quote(key, safe="")


class Handler(BaseHTTPRequestHandler):
    """One connection. Each object is a file, named by its quoted path."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def asked(self) -> tuple[str, dict[str, str], bytes]:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return url.path, dict(parse_qsl(url.query, keep_blank_values=True)), body

    def answer(self, status: int, body: str = "", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | VERSION | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_HEAD(self) -> None:
        time.sleep(LATENCY_SECONDS)
        file = object_file(self.asked()[0])
        if not file.exists():
            return self.answer(404)
        self.answer(200, headers={"Content-Length": str(file.stat().st_size)})

    def do_GET(self) -> None:
        key, query, _ = self.asked()
        if "list-type" in query:
            return self.answer(200, "<ListBucketResult></ListBucketResult>")
        if "uploads" in query:
            return self.answer(200, "<ListMultipartUploadsResult></ListMultipartUploadsResult>")
        size = object_file(key).stat().st_size
        first, last = self.headers.get("Range", "bytes=0-")[len("bytes=") :].split("-")
        span = (
            range(size)[int(first) : int(last or size) + 1] if first else range(size)[-int(last) :]
        )
        time.sleep(LATENCY_SECONDS)
        extent = f"bytes {span[0]}-{span[-1]}/{size}"
        self.answer(206, headers={"Content-Length": str(len(span)), "Content-Range": extent})
        with object_file(key).open("rb") as file:
            # A piece at a time, since a client may ask for the rest of a file and hang up early.
            for start in span[::PIECE_BYTES]:
                length = min(PIECE_BYTES, span.stop - start)
                time.sleep(length / BYTES_A_SECOND)
                self.connection.sendfile(file, start, length)

    def do_PUT(self) -> None:
        key, query, body = self.asked()
        time.sleep(LATENCY_SECONDS + len(body) / BYTES_A_SECOND)
        object_file(key + (f"#{query['partNumber']}" if query else "")).write_bytes(body)
        self.answer(200)

    def do_POST(self) -> None:
        key, query, body = self.asked()
        if "delete" in query:
            keys = [part.partition("</Key>")[0] for part in body.decode().split("<Key>")[1:]]
            for name in keys:
                object_file(f"{key.rstrip('/')}/{name}").unlink(missing_ok=True)
            deleted = "".join(f"<Deleted><Key>{name}</Key></Deleted>" for name in keys)
            return self.answer(200, f"<DeleteResult>{deleted}</DeleteResult>")
        if "uploads" in query:
            return self.answer(200, "<Result><UploadId>1</UploadId></Result>")
        with object_file(key).open("wb") as whole:
            for number in range(1, body.count(b"<Part>") + 1):
                part = object_file(f"{key}#{number}")
                with part.open("rb") as rows:
                    shutil.copyfileobj(rows, whole)
                part.unlink()
        self.answer(200, '<Result><ETag>"1"</ETag></Result>')


class Server(ThreadingHTTPServer):
    """It takes hundreds of connections at once."""

    request_queue_size = 1024


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
