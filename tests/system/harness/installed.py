"""What a user does with the packages, in a System that has them installed."""

import json

from .debian import Packages, System, upgrade_script
from .perf import Perf
from .processes import Process
from .programs import workload

API = "http://127.0.0.1:7171/api/v1"
SETTING = "retain = 99d"


def with_collector(system: System, script: str) -> Process:
    """Runs a script while the installed collector runs, as its user and on its settings."""
    return system.run(f"""
        install -d -m 700 -o perfleet-collector /var/lib/perfleet-collector
        : >/tmp/collector.log
        setpriv --reuid perfleet-collector --regid perfleet-collector --clear-groups \\
            perfleet-collector --config /etc/perfleet/collector.ini 2>>/tmp/collector.log &
        collector=$!
        trap 'cat /tmp/collector.log >&2' EXIT
        until grep -q listening /tmp/collector.log; do kill -0 $collector; sleep 0.1; done
        {script}
        kill $collector
        wait $collector""")


def samples_by_symbol(system: System) -> dict[str, int]:
    run = with_collector(system, f"curl -sSf '{API}/report?by=symbol&limit=0'")
    return {row["symbol"]: row["samples"] for row in json.loads(run.stdout)["rows"]}


def run_main_job(system: System, perf: Perf) -> dict[str, int]:
    """Records two hosts, and has stock perf read their download."""
    split = system.put(workload("split")[0])
    # The command takes the place of the settings' whole host.
    with_collector(system, f"""
        for host in alpha beta; do
            perfleet-agent record --config /etc/perfleet/agent.ini --host $host \\
                -e cpu-clock -F 999 -- {split} 0.3
        done
        curl -sSf -o /dev/null http://127.0.0.1:7171/page.js
        curl -sSf -o /tmp/perf.data {API}/export/perf.data
        curl -sSf -o /tmp/symbols.tar {API}/export/symbols.tar""")
    samples = samples_by_symbol(system)
    assert samples["heavy_work"] > samples["light_work"] > 0, samples
    assert "heavy_work" in with_collector(system, "perfleet report").stdout
    perf.processes.run(["tar", "-xf", system.path("/tmp/symbols.tar"), "-C", perf.buildid_dir])
    by_perf = perf.samples_by(system.path("/tmp/perf.data"))
    assert by_perf.total() == sum(samples.values()), (by_perf, samples)
    assert by_perf["heavy_work"] == samples["heavy_work"], (by_perf, samples)
    return samples


def check_life_cycle(system: System, packages: Packages, perf: Perf) -> None:
    """The main job, an upgrade, a removal and a purge. Samples and spooled chunks outlive all."""
    names = " ".join(packages.names())
    debs = " ".join(system.put(packages[name]) for name in packages.names())
    settings = system.path("/etc/perfleet/collector.ini")
    samples = run_main_job(system, perf)

    system.run(f"""
        perfleet-agent record --spool /var/lib/perfleet-agent/spool -e cpu-clock -- /tmp/split 0.2
        echo '{SETTING}' >>/etc/perfleet/collector.ini
        {upgrade_script(debs)}""")
    assert system.run("dpkg-query -W perfleet-collector").stdout.endswith(".1\n")
    assert SETTING in settings.read_text()
    assert samples_by_symbol(system) == samples

    system.run(f"dpkg --no-triggers --remove {names}")
    assert not list(system.path("/usr/bin").glob("perfleet*"))
    assert SETTING in settings.read_text()
    system.run(f"dpkg --no-triggers --purge {names}")
    assert not settings.parent.exists()

    system.run(f"dpkg --no-triggers --install {debs}")
    assert samples_by_symbol(system) == samples
    with_collector(system, "perfleet-agent flush --config /etc/perfleet/agent.ini")
    assert samples_by_symbol(system)["heavy_work"] > samples["heavy_work"]
