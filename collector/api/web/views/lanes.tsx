// Shows one lane for each host on a common time axis: a heat map, or a strip if the range is long.
import { useMemo } from "react";
import { Axis } from "../charts/axis";
import { Grid, Mark } from "../charts/grid";
import { findOutliers, Outlier } from "../charts/outliers";
import { heat } from "../charts/painters";
import { loadOf, Series, seriesOf, spanOf } from "../charts/series";
import { Await, LossBadges } from "../controls/status";
import { Choice, Link } from "../controls/widgets";
import { HostTimeline, TimelinesAnswer } from "../core/answers";
import { isOffCpu } from "../core/events";
import { duration, magnitude } from "../core/format";
import { anyHost, equals, override } from "../core/matchers";
import { pickSpan, rangeQuery, Scope, showRange } from "../core/scope";
import { go, NO_PICK } from "../core/state";
import { around, formatClock, isoSpan, MINUTE, SECOND, Span, widen } from "../core/time";
import { useAnswer } from "../core/use_answer";

interface Lane {
	host: HostTimeline;
	series: Series;
	outliers: Outlier[];
}

const CELL_MS = 20;
const HEAT_ROWS = SECOND / CELL_MS;
const LONGEST_HEAT_MAP = 10 * MINUTE;
/** 32 heat maps of ten minutes stay below the API's limit of a million points. */
const MOST_LANES = 32;
const OUTLIERS_SHOWN = 4;

function lanesOf(timelines: TimelinesAnswer): Lane[] {
	return timelines.hosts.map((host) => {
		const series = seriesOf(timelines, host);
		return { host, series, outliers: findOutliers(series, isOffCpu(timelines.event ?? "")).slice(0, OUTLIERS_SHOWN) };
	});
}

/** Chooses the lanes to show. They stay sorted by name, so that they do not move as the time changes. */
function choose(lanes: Lane[], order: string, most: number, picked: string): Lane[] {
	const load = (lane: Lane): number => loadOf(lane.host);
	const outlierScore = (lane: Lane): number => lane.outliers[0]?.score ?? 0;
	const isPicked = (lane: Lane): number => Number(lane.host.name === picked);
	const ranked = [...lanes].sort((a, b) => isPicked(b) - isPicked(a) ||
		(order === "name" ? 0 : (order === "load" ? 0 : outlierScore(b) - outlierScore(a)) || load(b) - load(a)));
	const chosen = new Set(ranked.slice(0, most));
	return lanes.filter((lane) => chosen.has(lane));
}

function OutlierList({ scope, lanes, onChoose }: { scope: Scope; lanes: Lane[]; onChoose: (span: Span, host: string) => void }): JSX.Element {
	const found = lanes.flatMap(({ host, outliers }) => outliers.map((outlier) => ({ ...outlier, host: host.name })))
		.sort((a, b) => b.score - a.score).slice(0, OUTLIERS_SHOWN);
	const describe = ({ ratio }: Outlier): string => ratio < 1 ? "lull"
		: `${ratio > 100 ? "" : `${magnitude(Number(ratio.toPrecision(2)))}× `}${isOffCpu(scope.event) ? "wait" : "spike"}`;
	return <div className="row outliers" role="group" aria-label="Moments that stand out">
		{found.length > 0 && <span className="muted">Stands out</span>}
		{found.map((moment) =>
			<button key={`${moment.from} ${moment.host}`} onClick={() => onChoose(moment, moment.host)}
				aria-pressed={moment.from === scope.pick?.from && moment.host === scope.state.pick_host}>
				<b>{moment.host}</b> {formatClock(moment.from, scope.calendar.utc, lanes[0].series.step)}{" "}
				<span className="muted">{describe(moment)}, {duration((moment.to - moment.from) * 1e6)}</span>
			</button>)}
	</div>;
}

function LaneList({ scope, lanes, rows }: { scope: Scope; lanes: Lane[]; rows: number }): JSX.Element | null {
	if (!lanes.length) return null;
	const { state, pick } = scope;
	const whole = spanOf(lanes[0].series);
	const height = rows === 1 ? 22 : rows * (lanes.length > 2 || state.view === "threads" ? 1.5 : 3);
	const select = (span: Span, host: string): void => rows > 1 ? pickSpan(scope, span, host) : showRange(span);
	const selectOrZoom = (span: Span, host: string): void => select(rows > 1 ? span
		: around((span.from + span.to) / 2, Math.max(5 * MINUTE, 2 * (span.to - span.from))), host);

	// A stall is a few pixels large, so a click near one takes it.
	function click({ host, outliers }: Lane, cell: Span): void {
		const reach = Math.floor((whole.to - whole.from) / SECOND / 200);
		const isNear = (outlier: Outlier): boolean => {
			const seconds = Math.max(-reach, Math.min(Math.round((outlier.from - cell.from) / SECOND), reach));
			return [cell.from, cell.from + seconds * SECOND]
				.some((time) => time >= outlier.from - 2 * CELL_MS && time < outlier.to + 2 * CELL_MS);
		};
		selectOrZoom(outliers.find(isNear) ?? cell, host.name);
	}

	function marksOf({ host, outliers }: Lane): Mark[] {
		const brief = outliers.filter(({ from, to }) => rows > 1 && to - from < SECOND / 2);
		const marks = brief.map((outlier): Mark => ({ ...outlier, kind: "outlier" }));
		return pick && [host.name, ""].includes(state.pick_host) ? [...marks, { ...pick, kind: "pick" }] : marks;
	}

	return <>
		{lanes.map((lane) => <div className={rows > 1 ? "lane" : "lane strip"} key={lane.host.name}>
			<div className="lane-label">
				<Link className="name" title={`Show only ${lane.host.name}`}
					to={{ match: override(state.match, [equals("host", lane.host.name)]), pick_host: "" }}>{lane.host.name}</Link>
				<span className="muted">{scope.unit.rate(loadOf(lane.host), whole.to - whole.from)}</span>
				<LossBadges loss={lane.host.loss} />
				{rows > 1 && <div className="scale" aria-hidden><span>1000</span><span>ms</span><span>0</span></div>}
			</div>
			<Grid scope={scope} label={`Heat map of ${lane.host.name}`} series={lane.series} rows={rows}
				height={height} paint={heat(lane.series, rows)} marks={marksOf(lane)}
				onDrag={(span) => select(span, lane.host.name)} onClick={(cell) => click(lane, cell)} />
		</div>)}
		<div className="lane"><div /><Axis span={whole} utc={scope.calendar.utc} /></div>
		<div className="lane"><div /><OutlierList scope={scope} lanes={lanes} onChoose={selectOrZoom} /></div>
	</>;
}

function HeatMaps({ scope, hosts }: { scope: Scope; hosts: string[] }): JSX.Element {
	const answer = useAnswer<TimelinesAnswer>("timeline/hosts", {
		...rangeQuery(scope), ...isoSpan(widen(scope.range, SECOND)),
		match: [...scope.state.match, anyHost(hosts)], step: `${CELL_MS}ms`,
	});
	const lanes = useMemo(() => answer.data ? lanesOf(answer.data) : [], [answer.data]);
	return <Await answer={answer}>{() => <LaneList scope={scope} lanes={lanes} rows={HEAT_ROWS} />}</Await>;
}

export function Lanes({ scope, timelines }: { scope: Scope; timelines: TimelinesAnswer }): JSX.Element {
	const { state, range } = scope;
	const detailed = range.to - range.from <= LONGEST_HEAT_MAP;
	const all = useMemo(() => lanesOf(timelines), [timelines]);
	const most = /^\d+$/.test(state.lanes) ? Math.min(Number(state.lanes), MOST_LANES) : detailed ? 4 : 12;
	const shown = choose(all, state.order, most, state.pick_host);
	const counts = [...new Set([0, 4, 8, 16, MOST_LANES, most])].sort((a, b) => a - b);

	return <>
		<header className="row">
			<h2>{detailed ? "Heat map" : "Hosts"}</h2>
			<span className="muted grow">
				{detailed ? "Seconds across, milliseconds up. Click or drag to select a moment."
					: "Click or drag to zoom in. Ten minutes or less show milliseconds."}
				{!detailed && <> <Link to={{ ...isoSpan({ from: range.to - 5 * MINUTE, to: range.to }), ...NO_PICK }}>Last five</Link></>}
			</span>
			<span className="legend muted" title="Each host has its own scale">
				{isOffCpu(scope.event) ? <>few <i className="heat" /> many waiting</> : <>idle <i className="heat" /> busy</>}
			</span>
			<Choice label="Hosts" value={String(most)} onChange={(lanes) => go({ lanes })}
				options={counts.map((lanes) => [String(lanes),
					!lanes ? "hide" : lanes < all.length ? `${lanes} of ${all.length}` : `up to ${lanes}`])} />
			{shown.length < all.length && most > 0 && <Choice label="Prefer" value={state.order} onChange={(order) => go({ order })}
				options={[["", "unusual"], ["load", "busy"], ["name", "first by name"]]} />}
		</header>
		{detailed && shown.length ? <HeatMaps scope={scope} hosts={shown.map((lane) => lane.host.name)} />
			: <LaneList scope={scope} lanes={shown} rows={1} />}
	</>;
}
