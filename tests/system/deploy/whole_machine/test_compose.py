"""The commands, variables and files of the Compose file, as processes on a private loopback.

Debian's PostgreSQL and nginx and conda-forge's SeaweedFS stand in for the images.
"""

import json
import shlex
from pathlib import Path

from harness import AGENT, COLLECTOR, wait_until, workload
from harness.debian import LONG, System
from harness.machine import require_conda, require_debian
from harness.manifests import Compose

COLLECTORS = {f"collector-{number}": f"127.0.1.{number}" for number in (1, 2, 3)}
URL = "http://127.0.0.1:7171"


def variables(service):
    return shlex.join(["env", *(f"{name}={text}" for name, text in service["environment"].items())])


def await_health(system, service, process, address="localhost"):
    check = shlex.join(service["healthcheck"]["test"][1:]).replace("localhost", address)

    def is_healthy():
        assert process.returncode is None, process
        return system.run(check, None).returncode == 0
    wait_until(is_healthy, check, LONG)


def start_postgres(system, service):
    """As the image's entry point does."""
    user, password = (service["environment"][f"POSTGRES_{key}"] for key in ("USER", "PASSWORD"))
    server, client = require_debian("postgresql-15"), require_debian("postgresql-client-15")
    await_health(system, service, system.start(f"""
        cp -r {server}/usr/lib {server}/usr/share {client}/usr/lib /usr
        ln -sf /usr/lib/postgresql/15/bin/* /usr/bin
        install -d -o nobody /catalog
        nobody='setpriv --reuid nobody --regid nogroup --clear-groups'
        echo {password} >/tmp/password
        $nobody initdb -D /catalog --no-sync -U {user} --pwfile /tmp/password -A scram-sha-256
        echo 'CREATE DATABASE {user}' | $nobody postgres --single -D /catalog postgres
        exec $nobody postgres -D /catalog -k /tmp"""))


def start_collector(system, service, address):
    """They share a network and a file system here, so each gets an address and a directory."""
    arguments = shlex.join(service["command"]).replace("0.0.0.0", address)
    process = system.start(f"""
        exec unshare --mount sh -ec 'mount -m -t tmpfs none $0; "$@"' /var/lib/perfleet-collector \\
            {variables(service)} perfleet-collector {arguments}""")
    await_health(system, service, process, address)
    return process


def test_the_fleet_takes_samples_with_a_collector_gone(lab):
    compose = Compose(lab)
    secrets, model = compose.make_secrets(), compose.model()
    services = model["services"]
    system = System(lab, Path("/"))
    for program in (AGENT, COLLECTOR, workload("split")[0]):
        system.put(program, "/usr/bin")
    system.put(compose.directory / "make-bucket", "")
    system.path("/etc/hosts").write_text("127.0.0.1 localhost postgres s3\n" + "".join(
        f"{address} {name}\n" for name, address in COLLECTORS.items()))
    tokens = system.path(services["collector-1"]["configs"][0]["target"])
    tokens.parent.mkdir(parents=True)
    tokens.write_text(model["configs"]["tokens"]["content"])
    system.path("/tmp/token").write_text(secrets["INGEST_TOKEN"])
    system.path("/tmp/nginx.conf").write_text(
        (compose.directory / "nginx.conf").read_text().replace("0.0.0.0", "127.0.0.1"))

    system.start(f"mkdir -p /data; {variables(services['s3'])} "
                 f"{require_conda('seaweedfs')}/bin/weed {shlex.join(services['s3']['command'])}")
    start_postgres(system, services["postgres"])
    make_bucket = f"{variables(services['bucket'])} {shlex.join(services['bucket']['entrypoint'])}"
    system.run(f"{make_bucket}; {make_bucket}")
    assert "AccessDenied" in system.run("curl -sS http://s3:8333/perfleet").stdout
    exposed = system.run("ss -Htln | awk '$4 !~ /^127/ { sub(/.*:/, \"\", $4); print $4 }'").stdout
    assert set(exposed.split()) <= {"8333", "18333"}

    for name, address in COLLECTORS.items():
        start_collector(system, services[name], address)
    system.run(f"mkdir -p /var/lib/nginx /var/log/nginx; "
               f"{require_debian('nginx')}/usr/sbin/nginx -c /tmp/nginx.conf")

    record = f"perfleet-agent record --collector {URL} --token-file /tmp/token --spool /tmp/spool"
    system.run(f"""
        {record} --host alpha -- split 0.3
        kill -KILL $(ss -Htlnp src {COLLECTORS['collector-2']} | grep -oP 'pid=\\K\\d+')
        {record} --host beta -- split 0.3""")
    assert "401" in system.run(f"curl -sSf {URL}/api/v1/hosts", 22).stderr
    reports = {system.run(f"curl -sSf -u :{secrets['READ_TOKEN']} "
                          f"'{URL}/api/v1/report?by=host,symbol'").stdout for _ in COLLECTORS}
    assert len(reports) == 1
    assert {row["host"] for row in json.loads(reports.pop())["rows"]
            if row["symbol"] == "heavy_work"} == {"alpha", "beta"}
