// The Hosts view: a table of each host's state, load, loss, clock and stacks.
import { useMemo } from "react";
import { bars } from "../charts/painters";
import { loadOf, Series, seriesOf, spanOf } from "../charts/series";
import { useCanvas } from "../charts/use_canvas";
import { stackProblems, Stacks } from "../controls/stacks";
import { Badge, CutBadge, isLossy, LossBadges } from "../controls/status";
import { Column, Table } from "../controls/table";
import { Link } from "../controls/widgets";
import { Host, HostTimeline, TimelinesAnswer } from "../core/answers";
import { ago, counted, duration } from "../core/format";
import { equals, override } from "../core/matchers";
import { Scope } from "../core/scope";
import { NO_PICK } from "../core/state";
import { formatClock, formatDate, MINUTE, SECOND } from "../core/time";

export interface HostRow extends Host {
	condition: keyof typeof CONDITIONS;
	quietMs: number;
	timeline?: HostTimeline;
	series?: Series;
}

/** The worst first. */
const CONDITIONS = {
	silent: ["bad", "Its agent did not say that it stopped, and has sent nothing for over a minute."],
	lossy: ["bad", "Samples of this time range are lost or have not arrived."],
	live: ["good", "Its agent is sending."],
	ended: ["", "Its recordings have ended, or were imported."],
};

export function hostRows(hosts: Host[], timelines: TimelinesAnswer, now: number): HostRow[] {
	const byName = new Map(timelines.hosts.map((host) => [host.name, host]));
	return hosts.map((host) => {
		const timeline = byName.get(host.name);
		const quietMs = Math.max(0, now - Date.parse(host.last_seen));
		const condition = host.open_streams && quietMs > MINUTE ? "silent"
			: timeline && isLossy(timeline.loss) ? "lossy" : host.open_streams ? "live" : "ended";
		return { ...host, condition, quietMs, timeline, series: timeline && seriesOf(timelines, timeline) };
	});
}

export function isUnhealthy(row: HostRow): boolean {
	return CONDITIONS[row.condition][0] === "bad";
}

function Sparkline({ series }: { series: Series }): JSX.Element {
	return <canvas className="sparkline" ref={useCanvas(22, bars(series), [series])} aria-hidden />;
}

function Clock({ clock: { offset_ns: offset, error_ns: error } }: Host): JSX.Element {
	if (error === null) return <span className="muted">unknown</span>;
	return <>
		±{duration(error)}
		{offset !== null && Math.abs(offset) > error &&
			<span className="muted"> ({duration(Math.abs(offset))} {offset > 0 ? "ahead" : "behind"})</span>}
	</>;
}

function columnsFor({ state, unit, calendar: { utc } }: Scope): Column<HostRow>[] {
	const narrowed = (label: string, value: string): string[] => override(state.match, [equals(label, value)]);
	const period = (row: HostRow): number => row.timeline ? loadOf(row.timeline) : 0;
	const labels = (row: HostRow): [string, string][] => Object.entries(row.labels ?? {});
	const moment = (time: number): string => `${formatDate(time, utc)} ${formatClock(time, utc, SECOND)}`;
	return [
		{ key: "name", heading: "Host", value: (row) => row.name,
			cell: (row) => <Link className="name" to={{ view: "", match: narrowed("host", row.name), ...NO_PICK }}>{row.name}</Link> },
		{ key: "state", heading: "State", value: (row) => -Object.keys(CONDITIONS).indexOf(row.condition),
			cell: ({ condition }) => <Badge kind={CONDITIONS[condition][0]} title={CONDITIONS[condition][1]}>{condition}</Badge> },
		{ key: "seen", heading: "Last seen", className: "number", value: (row) => row.quietMs,
			cell: (row) => <span title={moment(Date.parse(row.last_seen))}>{ago(row.quietMs)}</span> },
		{ key: "load", heading: "Load", title: "The mean over the time range", className: "number", value: period,
			cell: (row) => row.series && row.timeline && (row.timeline.samples || row.timeline.period) ? <span className="load" title={counted(row.timeline.samples - row.timeline.idle_samples, "sample")}>
				{unit.rate(period(row), spanOf(row.series).to - row.series.start)} <Sparkline series={row.series} />
			</span> : <span className="muted">no samples</span> },
		{ key: "loss", heading: "Loss", value: (row) => row.timeline?.loss.share ?? 0,
			cell: ({ timeline }) => timeline && <>
				{!isLossy(timeline.loss) && !timeline.loss.unsampled_ns && <span className="muted">none </span>}
				<LossBadges loss={timeline.loss} /><CutBadge {...timeline} />
			</> },
		{ key: "clock", heading: "Clock error", value: (row) => row.clock.error_ns ?? -1,
			title: "How exactly its samples lie on fleet time, and how far its own clock is off",
			cell: (row) => <Clock {...row} /> },
		{ key: "stacks", heading: "Stacks", title: "How its agent takes stacks now, and the runtimes that it has met",
			className: "wrap", value: (row) => stackProblems(row).length, cell: (row) => <Stacks host={row} /> },
		{ key: "labels", heading: "Labels", className: "wrap", value: (row) => labels(row).join(),
			cell: (row) => labels(row).map(([label, value]) =>
				<Link key={label} className="badge" to={{ match: narrowed(label, value) }}>{label}={value}</Link>) },
	];
}

export function Fleet({ scope, rows }: { scope: Scope; rows: HostRow[] }): JSX.Element {
	const summary = useMemo(() => Object.keys(CONDITIONS).flatMap((condition) => {
		const found = rows.filter((row) => row.condition === condition).length;
		return found ? [`${found} ${condition}`] : [];
	}), [rows]);
	return <>
		<header className="row"><h2>{counted(rows.length, "host")}</h2><span className="muted">{summary.join(" · ")}</span></header>
		<Table label="Hosts" rows={rows} columns={columnsFor(scope)} sortKey="host_sort" defaultSort="state"
			rowClass={(row) => isUnhealthy(row) ? "troubled" : ""} />
	</>;
}
