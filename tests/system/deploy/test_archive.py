"""The agent's archive, in roots that hold nothing else: no shell, no libc, and of /etc only what a
test writes. /proc and /sys are mounted."""

import os
import random
import re
import shutil
import socketserver
import ssl
import struct
import threading
from pathlib import Path

import pytest

from harness import ROOT, wait_until
from harness.guest import URL, Guest
from harness.machine import require_program
from harness.programs import PLAIN_AGENT, PLAIN_BUILD
from harness.scenes import read_folded

pytestmark = pytest.mark.slow

HOME = "opt/perfleet-agent"
PROGRAM = f"/{HOME}/bin/perfleet-agent"
NAME = "collector.perfleet.test"
ENTER = 'mount --rbind /proc "$0/proc" && mount --rbind /sys "$0/sys" && exec chroot "$@" '


@pytest.fixture(scope="module")
def unpacked(module_lab):
    """A root with the archive in /opt, and two static workloads without frame pointers."""
    run = module_lab.processes.run
    if "san.so" in run(["ldd", PLAIN_AGENT]).stdout:
        pytest.skip("needs a build without sanitizers, as PERFLEET_PLAIN_BUILD")
    archive = run([ROOT / "deploy/build-archive", "--build", PLAIN_BUILD,
                   module_lab.new_directory("archive")]).stdout.strip()
    tree = module_lab.new_directory("root")
    tree.chmod(0o755)
    for name in ("opt", "proc", "sys"):
        (tree / name).mkdir(0o755)
    run([require_program("busybox"), "tar", "-xzf", archive, "-C", tree / "opt"])
    for name in ("split", "sleeper"):
        run(["gcc", "-O2", "-static", "-D_GNU_SOURCE", "-fno-optimize-sibling-calls",
             ROOT / f"tests/workloads/{name}.c", "-o", tree / name])
    return tree


class Root:
    def __init__(self, lab, unpacked):
        self.processes = lab.processes
        self.path = lab.new_directory("root") / "root"
        shutil.copytree(unpacked, self.path, copy_function=os.link)

    def place(self, name):
        path = self.path / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def start(self, *argv, user="0:0", **options):
        return self.processes.start(["unshare", "--mount", "sh", "-c", ENTER, self.path,
                                     f"--userspec={user}", "--groups=", self.path, *argv],
                                    **options)


@pytest.fixture
def bare(lab, root, unpacked):
    return Root(lab, unpacked)


def test_it_is_small_and_has_the_terms_of_every_library(unpacked, processes):
    home = unpacked / HOME
    files = {path.name: path.stat().st_size for path in (home / "lib").iterdir()}
    assert sum(files.values()) < 29e6 and not [name for name in files if "gnutls" in name]
    packages = dict(map(str.split, (home / "licenses/PACKAGES").read_text().splitlines()))
    assert {"libc6", "libcurl4", "libssl3", "libgcc-s1", "libiberty-dev"} <= packages.keys()
    assert all("opyright" in (home / "licenses" / name).read_text() for name in packages)
    assert "lib/librtmp.so" in (home / "NOTICE").read_text()
    assert f"ExecStart={PROGRAM} record" in (home / "share/perfleet-agent.service").read_text()


def test_through_a_link_it_keeps_its_name_and_leaves_the_command_its_environment(bare, collector):
    link = "/usr/local/bin/perfleet-agent"
    bare.place(link).symlink_to(PROGRAM)
    shutil.copy(require_program("busybox"), bare.path)
    argv = [link, "record", "--collector", collector.url, "--", "/busybox", "sh", "-c",
            "cd /proc; /busybox readlink $PPID/exe; /busybox cat $PPID/comm $PPID/cmdline; echo; "
            "/busybox cat $$/environ; exit"]
    exe, comm, line, environment = bare.start("/busybox", "env", "-i", "A=b", *argv
                                              ).wait().stdout.split("\n")
    assert (exe, comm, environment) == (PROGRAM, "perfleet-agent", "A=b\0")
    assert line.split("\0")[:-1] == argv


def test_a_copy_of_the_program_alone_says_what_is_missing(bare):
    shutil.copy(bare.place(PROGRAM), bare.place("/usr/bin/perfleet-agent"))
    assert "/usr/lib/ld.so is missing" in bare.start("/usr/bin/perfleet-agent").wait(1).stderr


def test_it_reads_its_sample_settings_even_as_utf16(bare):
    sample = f"/{HOME}/share/agent.ini"
    text = bare.place(sample).read_text().replace("all-cpus", "all-cpu")
    bare.place("agent.ini").write_text(text, "utf-16")
    said = bare.start(PROGRAM, "check", "--config", "/agent.ini").wait(2).stderr
    assert "did you mean 'all-cpus'" in said


@pytest.fixture(scope="module")
def secure(module_lab):
    """A collector with a certificate for NAME, which is its attribute certificate."""
    certificate, key = (module_lab.new_directory("tls") / name for name in ("cert", "key"))
    module_lab.processes.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                              f"/CN={NAME}", "-addext", f"subjectAltName=DNS:{NAME},IP:127.0.0.1",
                              "-out", certificate, "-keyout", key])
    tokens = module_lab.new_directory("tokens") / "tokens"
    tokens.write_text(f"ingest {'i' * 32}\nread {'r' * 32}\n")
    collector = module_lab.collector("--tls-cert", certificate, "--tls-key", key,
                                     "--tokens", tokens)
    collector.tls = ssl.create_default_context(cafile=certificate)
    collector.headers["Authorization"] = f"Bearer {'r' * 32}"
    collector.certificate = certificate
    return collector


def deliver(bare, secure, host):
    bare.place("token").write_text("i" * 32)
    return bare.start(PROGRAM, "record", "--collector", f"https://{NAME}:{secure.port}",
                      "--token-file", "/token", "--host", host, "--", "/split", 0.2)


@pytest.mark.parametrize("bundle", ["ssl/certs/ca-certificates.crt", "pki/tls/certs/ca-bundle.crt",
                                    "ssl/ca-bundle.pem"])
def test_it_trusts_the_authorities_of_the_host(bare, secure, bundle):
    bare.place("etc/hosts").write_text(f"127.0.0.1 {NAME}\n")
    shutil.copy(secure.certificate, bare.place(f"etc/{bundle}"))
    deliver(bare, secure, Path(bundle).name).wait()
    assert secure.samples_by("symbol", host=Path(bundle).name)["heavy_work"] > 0


def test_without_authorities_it_trusts_nobody(bare, secure):
    bare.place("etc/hosts").write_text(f"127.0.0.1 {NAME}\n")
    deliver(bare, secure, "wary").wait_for("--ca-file names the authority to trust")
    assert "wary" not in secure.hosts()


class NameServer(socketserver.BaseRequestHandler):
    """Every name has the one address 127.0.0.1."""

    def handle(self):
        query, channel = self.request
        question = query[12:query.index(0, 12) + 5]
        wants_ipv4 = question[-4:-2] == b"\0\1"
        record = struct.pack("!3HIH4B", 0xc00c, 1, 1, 60, 4, 127, 0, 0, 1) * wants_ipv4
        header = query[:2] + struct.pack("!5H", 0x8180, 1, wants_ipv4, 0, 0)
        channel.sendto(header + question + record, self.client_address)


def test_it_asks_dns_and_loads_no_library_of_the_host(lab, bare, secure):
    address = f"127.53.{random.randrange(256)}.{random.randrange(1, 255)}"
    server = lab.enter_context(socketserver.UDPServer((address, 53), NameServer))
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    lab.callback(server.shutdown)
    bare.place("etc/resolv.conf").write_text(f"nameserver {address}\n")
    shutil.copy(secure.certificate, bare.place("etc/ssl/cert.pem"))

    source = lab.directory / "foreign.c"
    source.write_text("__attribute__((constructor)) static void start(void) { __builtin_trap(); }")
    module = "/usr/lib/libnss_foreign.so.2"
    lab.processes.run(["gcc", "-shared", source, "-o", bare.place(module)])
    bare.place("etc/ld.so.preload").write_text(module)
    bare.place("etc/nsswitch.conf").write_text("hosts: files foreign [NOTFOUND=return] dns\n")
    deliver(bare, secure, "named").wait()
    assert secure.samples(host="named") > 0


def test_file_capabilities_count_only_where_root_owns_the_libraries(bare, collector):
    program, cap_syslog = bare.place(PROGRAM), 1 << 34
    content = program.read_bytes()
    program.unlink()  # other roots share the file
    program.write_bytes(content)
    program.chmod(0o755)
    revision_2_effective = 0x02000001
    os.setxattr(program, "security.capability",
                struct.pack("<5I", revision_2_effective, 0, 0, cap_syslog >> 32, 0))
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("needs a file system that honours file capabilities")

    # It waits for its settings, which shows its capabilities without any right to record.
    os.mkfifo(bare.place("agent.ini"), 0o644)
    agent = bare.start(PROGRAM, "dump", "/agent.ini", user="65534:65534")
    with open(bare.place("agent.ini"), "wb"):
        status = Path(f"/proc/{agent.pid}/status").read_text()
    assert f"CapEff:\t{cap_syslog:016x}" in status
    agent.wait(None)

    os.chown(bare.path / "opt", 65534, 65534)
    refused = bare.start(PROGRAM, "--version", user="65534:65534").wait(1)
    assert "/opt must belong to root" in refused.stderr


def test_on_another_kernel_it_walks_stacks_and_times_waits(lab, unpacked):
    guest = Guest(lab, files=[path for path in unpacked.rglob("*") if path.is_file()])
    guest.run(f"""
        cd {unpacked}; mkdir proc sys
        mount -t proc proc proc; mount -t sysfs sysfs sys
        mount -t tracefs nodev sys/kernel/tracing
        chroot . {PROGRAM} record --collector {URL} --trace-offcpu --chunk-seconds 1 \\
            -- /sleeper 100000 0.05 >/tmp/log 2>&1 &
        until grep -qs ': recording ' /tmp/log; do kill -0 $! || ! cat /tmp/log >&2; sleep 0.1; done
        """)

    def has_walked_without_a_copy():
        guest.run("sleep 0.5")
        statuses = [host["status"]["stacks"] for host in guest.get("hosts")["hosts"]]
        return any(status["walked"] > status["finished_from_copy"] for status in statuses)

    wait_until(has_walked_without_a_copy, "walks in the kernel", guest.patience)
    stacks = read_folded(guest.run(
        f"wget -q -O - '{URL}/api/v1/export/folded?event=offcpu-time'").stdout)
    assert any(re.search(r"^_start;.*;main;take_nap;sleep_for;", stack)
               for stack in stacks), stacks
    wakers = guest.get("report", event="offcpu-time", by="waker")["rows"]
    assert "[interrupt]" in {row["waker"] for row in wakers}
