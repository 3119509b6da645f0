"""`stillheart health`."""

import socket

CLOSE = b"\x04\x00"
LIMIT_S = 5.0


def main(host: str, port: int) -> None:
    """Fail unless a server answers an empty scan with a close."""
    with socket.create_connection((host, port), LIMIT_S) as sock, sock.makefile("rb") as replies:
        sock.sendall(CLOSE)
        if replies.read(len(CLOSE)) != CLOSE:
            raise ValueError(f"What listens on {host}:{port} is busy, or is not a Stillheart server")
