"""A cohort's sums by service answer for its hosts, and as their samples would."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness.chunks import SECOND, Stream, anchor
from harness.known_days import HOUR, MIDNIGHT, time_text
from harness.pods import cgroup_of, pod, samples_in

HOSTS = 256  # a rollup file needs as many runs
KEYS = "namespace", "workload", "service"


def own_pod(number, hour):
    return pod(f"team-{number % 2}", f"pod-{number}-{hour}", workload=f"app-{number % 3}")


def send(collector, host, hour, cgroups, pods=()):
    start = hour * HOUR
    Stream(host, origin=anchor(MIDNIGHT)).send(
        collector, 0, start_ns=start, end_ns=start + SECOND - 1, pods=list(pods),
        **samples_in(start // SECOND, cgroups))


def send_hour(collector, hour, kind):
    """Gives (hour, namespace, workload, service) for each sample, and makes a rollup file."""
    def send_host(number):
        cgroups = {"/system.slice/__odd.service": 1, "/": 1}
        samples = [("", "", "_odd.service"), ("", "", "worker")]
        entry = own_pod(number, hour)
        has_pod = kind == "pods" and number > 100  # so the sums by service begin in the middle
        if has_pod:
            cgroups[cgroup_of(entry)] = 2
            samples += [(entry["namespace"], entry["workload"], entry["workload"])] * 2
        elif kind == "logins":
            cgroups[f"/user.slice/user-0.slice/session-{number}.scope"] = 1
            samples.append(("", "", "worker"))
        send(collector, f"node-{number:03}", hour, cgroups,
             [entry] if has_pod and number != HOSTS - 1 else [])
        return [(hour, *sample) for sample in samples]

    with ThreadPoolExecutor(16) as pool:
        samples = sum(pool.map(send_host, range(HOSTS)), [])
    collector.compact()
    return samples


def test_whole_hours_by_service_need_no_segment(collector, data_directory):
    samples = [sample for hour, kind in enumerate(["units", "pods", "logins"], 1)
               for sample in send_hour(collector, hour, kind)]
    assert len(collector.objects("rollups")) == 1
    collector.stop()
    collector.command("--verify").wait()
    for segment in collector.objects("segments"):
        segment.write_bytes(b"")
    collector.start()

    # The last host's pod gets its names only after it has been rolled up.
    assert collector.samples(match='namespace!=""') == sum(bool(s[1]) for s in samples) - 2
    send(collector, f"node-{HOSTS - 1}", 5, {}, [own_pod(HOSTS - 1, 2)])

    for first, past in (0, 24), (1, 2), (2, 3), (3, 4), (1, 4):
        query = {"from_": time_text(first * HOUR), "to": time_text(past * HOUR)}
        taken = [sample[1:] for sample in samples if first <= sample[0] < past]
        for index, key in enumerate(KEYS):
            report = collector.report(by=f"{key},dso", **query)
            assert "damaged" not in str(report.get("warnings")), (key, query)
            assert {row[key]: row["samples"] for row in report["rows"]} == \
                Counter(sample[index] for sample in taken), (key, query)
        assert collector.samples_by("service", match='namespace="team-1"', **query) == \
            Counter(sample[2] for sample in taken if sample[0] == "team-1")
    assert "damaged" in str(collector.report(by="pod_name,dso", **query)["warnings"])
