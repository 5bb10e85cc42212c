"""Certificates for a collector on loopback."""

from pathlib import Path

from .processes import Processes


def make_certificate(processes: Processes, directory: Path,
                     algorithm: tuple[str, ...] = ("ed25519",)) -> tuple[Path, Path]:
    certificate, key = directory / "cert.pem", directory / "key.pem"
    processes.run(["openssl", "req", "-x509", "-newkey", *algorithm, "-nodes", "-days", 1,
                   "-subj", "/CN=collector", "-addext", "subjectAltName=IP:127.0.0.1",
                   "-out", certificate, "-keyout", key])
    return certificate, key
