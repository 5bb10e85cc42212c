"""AWS's three issuers of temporary keys, on one loopback port: STS, a container's endpoint and the
instance metadata service. A MockS3 accepts the keys that they give."""

import json
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl

from .s3_mock import Answer, MockS3, MockServer, Responder

ROLE = "perfleet+writer"
ROLE_ARN = f"arn:aws:iam::123456789012:role/{ROLE}"
ROLES = "/latest/meta-data/iam/security-credentials/"
CONTAINER_PATH = "/v2/credentials/SECRETtask"
NAMESPACE = 'xmlns="https://sts.amazonaws.com/doc/2011-06-15/"'
SOURCES = ["web identity", "container", "instance"]


def sts_error(status: int, code: str, detail: str = "") -> Answer:
    error = f"<Type>Sender</Type><Code>{code}</Code><Message>{detail}</Message>"
    return Answer(status,
                  f"<ErrorResponse {NAMESPACE}><Error>{error}</Error></ErrorResponse>".encode())


class Handler(Responder):
    server: "MockIssuer"

    def sts(self, form: dict[str, str]) -> Answer:
        issuer = self.server
        issuer.session_name = form["RoleSessionName"]
        if (form["Action"], form["Version"]) != ("AssumeRoleWithWebIdentity", "2011-06-15"):
            return sts_error(400, "InvalidAction")
        if form["WebIdentityToken"] not in issuer.tokens:
            return sts_error(400, "InvalidIdentityToken", form["WebIdentityToken"])
        if form["RoleArn"] != ROLE_ARN:
            return sts_error(403, "AccessDenied")
        fields = "".join(f"<{name}>{value}</{name}>"
                         for name, value in issuer.issue("web identity", "SessionToken").items())
        action = "AssumeRoleWithWebIdentity"
        return Answer(200, f"<{action}Response {NAMESPACE}><{action}Result><Credentials>{fields}"
                           f"</Credentials></{action}Result></{action}Response>".encode())

    def container(self) -> Answer:
        token = self.headers["Authorization"]
        if token not in self.server.tokens:
            return Answer(400, json.dumps({"code": "InvalidToken", "message": token}).encode())
        return Answer(200, json.dumps(self.server.issue("container", "Token")).encode())

    def instance(self) -> Answer:
        """As with IMDSv2 required."""
        if (self.command, self.path) == ("PUT", "/latest/api/token"):
            if not 1 <= int(self.headers.get("X-aws-ec2-metadata-token-ttl-seconds", 0)) <= 21600:
                return Answer(400)
            return Answer(200, self.server.new_token().encode())
        token = self.headers["X-aws-ec2-metadata-token"]
        if self.command != "GET" or token not in self.server.tokens:
            return Answer(401)
        if self.path == ROLES and self.server.role:
            return Answer(200, self.server.role.encode())
        if self.path != f"{ROLES}{self.server.role}":
            return Answer(404)
        return Answer(200, json.dumps({"Code": "Success", "Type": "AWS-HMAC",
                                       **self.server.issue("instance", "Token")}).encode())

    def route(self, body: bytes) -> Answer:
        kind = self.headers.get_content_type()
        if (self.command, self.path, kind) == ("POST", "/", "application/x-www-form-urlencoded"):
            return self.sts(dict(parse_qsl(body.decode())))
        if (self.command, self.path) == ("GET", CONTAINER_PATH):
            return self.container()
        return self.instance()

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.arrivals.append(time.monotonic())
        self.reply(self.server.rule() or self.route(body))

    do_GET = do_PUT = do_POST = serve


class MockIssuer(MockServer):
    """rule sees each request first, and may answer it. Every secret has SECRET in it."""

    def __init__(self, store: MockS3, directory: Path) -> None:
        super().__init__(Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.store = store
        self.token_file = directory / "token"
        self.tokens: list[str] = []
        self.role: str | None = ROLE
        self.session_name = ""
        self.lifetime = 3600.0
        self.arrivals: list[float] = []
        self.issued: list[tuple[str, str]] = []  # the source, and the key's id
        self.rule: Callable[[], Answer | None] = lambda: None
        self.rotate_token()
        self.start()

    def new_token(self) -> str:
        self.tokens.append(f"SECRET+{secrets.token_hex()}=")
        return self.tokens[-1]

    def rotate_token(self) -> None:
        """Only the new one is valid."""
        self.tokens.clear()
        self.token_file.with_suffix(".new").write_text(self.new_token())
        self.token_file.with_suffix(".new").replace(self.token_file)

    def issue(self, source: str, token_name: str) -> dict[str, str]:
        key_id, secret, token = (f"SECRET{secrets.token_hex(8)}{end}" for end in ("", "/+", "+/=="))
        self.store.keys[key_id] = (secret, token)
        self.issued.append((source, key_id))
        end = time.gmtime(time.time() + self.clock_offset + self.lifetime)
        return {"AccessKeyId": key_id, "SecretAccessKey": secret, token_name: token,
                "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", end)}

    def expire_keys(self) -> None:
        for _, key_id in list(self.issued):
            self.store.keys[key_id] = (self.store.keys[key_id][0], "expired")

    def args(self, *sources: str) -> list[str]:
        return ["--s3-instance-profile"] if "instance" in sources else []

    def env(self, *sources: str, **changes: object) -> dict[str, object]:
        """Whatever the sources, every address is this mock's."""
        variables: dict[str, object] = {
            "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "",
            "AWS_ENDPOINT_URL_STS": self.endpoint,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.endpoint}
        if "web identity" in sources:
            variables |= {"AWS_WEB_IDENTITY_TOKEN_FILE": self.token_file, "AWS_ROLE_ARN": ROLE_ARN}
        if "container" in sources:
            variables |= {"AWS_CONTAINER_CREDENTIALS_FULL_URI": self.endpoint + CONTAINER_PATH,
                          "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": self.token_file,
                          "AWS_CONTAINER_AUTHORIZATION_TOKEN": "the file wins"}
        return self.store.env(**{**variables, **changes})
