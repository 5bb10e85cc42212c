// The fleet's timeline, and below it the hosts.
import { useMemo, useState } from "react";
import { Axis } from "../charts/axis";
import { BurstMarks } from "../charts/burst_marks";
import { Grid, Mark } from "../charts/grid";
import { bars } from "../charts/painters";
import { fleetSeries, largest, spanOf, sum } from "../charts/series";
import { Badge, LossBadges } from "../controls/status";
import { Choice, Link } from "../controls/widgets";
import { TimelinesAnswer } from "../core/answers";
import { hasWaits } from "../core/events";
import { counted, percent } from "../core/format";
import { baseChanges, pickSpan, pinned, Scope, showRange, showsIdle } from "../core/scope";
import { go, NO_LENGTHS, NO_PICK } from "../core/state";
import { around, formatSpan, Span } from "../core/time";
import { Lanes } from "./lanes";

function Nothing({ scope }: { scope: Scope }): JSX.Element {
	const { state, stored, calendar } = scope;
	const isFiltered = state.match.length > 0 || state.focus || state.min_period || state.max_period;
	return <p className="placeholder">
		No samples match. The collector holds {formatSpan(stored, calendar.utc)}.{" "}
		{(state.from || state.to) && <Link to={{ from: "", to: "", ...NO_PICK }}>Show the latest</Link>}{" "}
		{isFiltered && <Link to={{ match: [], focus: "", ...NO_LENGTHS }}>Remove the filters</Link>}{" "}
		{hasWaits(scope.event) && !showsIdle(state) && <Link to={{ idle: "1" }}>Show idle waits</Link>}
	</p>;
}

function IdleBadge({ hosts }: TimelinesAnswer): JSX.Element | null {
	const idling = sum(hosts.map((host) => host.idle_period));
	const title = "Samples of idle CPUs are no load. The profile and the downloads still have them.";
	return idling ? <Badge kind="" title={title}>{percent(idling / sum(hosts.map((host) => host.period)))} idle</Badge> : null;
}

function Charts({ scope, timelines }: { scope: Scope; timelines: TimelinesAnswer }): JSX.Element {
	const series = useMemo(() => fleetSeries(timelines), [timelines]);
	const whole = spanOf(series);
	const comparing = scope.state.view === "compare";
	const [tool, setTool] = useState("pick");
	const setBase = (span: Span): void => go({ ...pinned(scope), ...baseChanges(span) });
	const zoomIn = (cell: Span): void => showRange(around(cell.from, Math.max(10 * series.step, 10)));
	const drag = !comparing || tool === "zoom" ? showRange
		: tool === "base" ? setBase : (span: Span) => pickSpan(scope, span);

	const marks: Mark[] = scope.pick ? [{ ...scope.pick, kind: "pick" }] : [];
	if (comparing && scope.state.base_from) marks.unshift({ ...scope.base, kind: "base" });

	return <>
		<header className="row">
			<h2>Timeline</h2>
			{comparing ? <Choice label="Dragging sets" value={tool} onChange={setTool}
				options={[["pick", "the selection"], ["base", "the baseline"], ["zoom", "the time range"]]} />
				: <span className="muted">Drag to zoom in.</span>}
		</header>
		<div className="lane">
			<div className="lane-label">
				<b>{counted(timelines.hosts.length, "host")}</b>
				<span className="muted">mean {scope.unit.rate(sum(series.period), whole.to - whole.from)}</span>
				<span className="muted">peak {scope.unit.rate(largest(series.period), series.step)}</span>
				<IdleBadge {...timelines} />
				<LossBadges loss={timelines.loss} />
			</div>
			<div>
				<Grid scope={scope} label="Timeline" series={series} rows={1} height={56} paint={bars(series)}
					marks={marks} onDrag={drag} onClick={drag === showRange ? zoomIn : drag} />
				<BurstMarks scope={scope} whole={whole} />
				<Axis span={whole} utc={scope.calendar.utc} />
			</div>
		</div>
		{!comparing && <Lanes scope={scope} timelines={timelines} />}
	</>;
}

export function Activity(props: { scope: Scope; timelines: TimelinesAnswer }): JSX.Element {
	const anything = props.timelines.hosts.some((host) => host.samples || host.period || host.loss.share || host.loss.unsampled_ns);
	return anything ? <Charts {...props} /> : <Nothing scope={props.scope} />;
}
