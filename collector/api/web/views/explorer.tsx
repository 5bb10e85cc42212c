// The page once there are samples: the selection's controls, and one of four views of it.
import { useEffect, useMemo, useState } from "react";
import { Downloads } from "../controls/downloads";
import { FilterBox } from "../controls/filter_box";
import { stackProblems } from "../controls/stacks";
import { Await, Badge, both, Failure, Warnings } from "../controls/status";
import { RangeControls } from "../controls/time_box";
import { Choice, CopyButton, Link } from "../controls/widgets";
import { Host, SpanAnswer, StatsAnswer, TimelinesAnswer } from "../core/answers";
import { eventTitle, hasWaits, isCpuClock, isField, isOffCpu, unitOf, WALL_TIME } from "../core/events";
import { splitTyped } from "../core/matchers";
import { eventChanges, framesQuery, pinned, rangeQuery, resolveTimes, Scope, selectionQuery } from "../core/scope";
import { go, useUrlState } from "../core/state";
import { formatSpan, HOUR, isoSpan, SECOND, Span, stepFor, widen } from "../core/time";
import { useAnswer } from "../core/use_answer";
import { Activity } from "./activity";
import { BurstForm } from "./burst_form";
import { Bursts } from "./bursts";
import { Compare } from "./compare";
import { Fleet, hostRows, isUnhealthy } from "./fleet";
import { LengthChip } from "./lengths";
import { Profile } from "./profile";
import { Threads } from "./threads";
import { TopBar } from "./top_bar";
import { IdleSwitch } from "./waits";

const TIMELINE_STEPS = 300;
/** Of all hosts together. */
const TIMELINE_POINTS = 300_000;

/** Beyond so many hours of all hosts together, a timeline takes whole hours, which rollups have. */
const SAMPLED_HOST_HOURS = 2_000;
const FEWEST_STEPS = 12;

function timelineStep(range: Span, hosts: number): number {
	const step = stepFor(range, Math.min(TIMELINE_STEPS, TIMELINE_POINTS / hosts));
	const hours = (range.to - range.from) / HOUR;
	return hours >= FEWEST_STEPS && hours * hosts > SAMPLED_HOST_HOURS ? Math.max(step, HOUR) : step;
}

/** Fleet time, in whole seconds. It moves on a refresh and on a change of the range, not while reading. */
function useNow(span: SpanAnswer, rangeText: string): number {
	const skew = useMemo(() => Date.parse(span.now) - Date.now(), [span]);
	return useMemo(() => Math.ceil((Date.now() + skew) / SECOND) * SECOND, [span, rangeText]);
}

function withWallTime(events: string[]): string[] {
	return events.some(isOffCpu) && events.some(isCpuClock) ? [...events, WALL_TIME] : events;
}

/** Only tracepoints and probes have fields, and their names have a colon. */
function useFields(eventName: string, range: Span): string[] {
	const { data, loading } = useAnswer<{ labels: string[] }>("labels", eventName.includes(":") ? { ...isoSpan(range), event: eventName } : null);
	return data && !loading ? data.labels.filter(isField) : [];
}

function Controls({ scope, events, refresh }: { scope: Scope; events: string[]; refresh: () => void }): JSX.Element {
	const { state } = scope;
	const weights = [...new Set([...scope.fields, state.weight])].filter(Boolean);
	return <div className="row controls">
		<Choice label="Event" value={scope.event} onChange={(chosen) => go(eventChanges(state, chosen))}
			options={[...new Set([...events, scope.event])].map((one) => [one, eventTitle(one)])} />
		{weights.length > 0 && <Choice label="Weight" value={state.weight} onChange={(weight) => go({ weight })}
			options={[["", "period"], ...weights.map((field): [string, string] => [field, field])]} />}
		{hasWaits(scope.event) && state.view !== "threads" && <IdleSwitch state={state} what="idle waits" />}
		<FilterBox label="Filter" placeholder="Filter by host, label, command or function"
			filter={{ match: state.match, focus: state.focus }} inline={state.inline} onChange={go}
			within={(label) => ({
				...isoSpan(scope.range), event: scope.event,
				match: state.match.filter((condition) => splitTyped(condition)?.label !== label),
			})}>
			<LengthChip scope={scope} />
		</FilterBox>
		<RangeControls state={state} times={scope} />
		<button onClick={refresh}>Refresh</button>
	</div>;
}

export function Explorer({ span, refresh }: { span: SpanAnswer; refresh: () => void }): JSX.Element {
	const state = useUrlState();
	const now = useNow(span, state.from + state.to);
	const times = resolveTimes(state, span, now);
	const stats = useAnswer<StatsAnswer>("stats", { ...isoSpan(times.range), match: state.match, names: 0 });
	const events = stats.data?.events ?? [];
	const eventName = state.event || (events.find((one) => one.samples) ?? events[0])?.unique_name || "";
	const eventNames = withWallTime(events.map((one) => one.unique_name));
	const fields = useFields(eventName, times.range);
	const scope: Scope = { ...times, state, event: eventName, unit: unitOf(eventName, state.weight), fields };

	// Without a time, so that a host that has gone silent stays in the list.
	const hosts = useAnswer<{ hosts: Host[] }>("hosts", { match: state.match });
	const step = timelineStep(times.range, hosts.data?.hosts.length || 1);
	const timelines = useAnswer<TimelinesAnswer>("timeline/hosts", stats.data && hosts.data && !hosts.loading
		? { ...rangeQuery(scope), ...isoSpan(widen(times.range, step)), step: `${step}ms` } : null);
	const overview = both(hosts, timelines);
	const rows = useMemo(() => overview.data ? hostRows(overview.data[0].hosts, overview.data[1], Date.parse(span.now)) : [],
		[hosts.data, timelines.data]);
	const troubled = rows.filter(isUnhealthy).length;
	const lacking = rows.filter((row) => stackProblems(row).length).length;

	const view = ["threads", "compare", "hosts"].includes(state.view) ? state.view : "";
	// A profile of the whole range has this warning among its own.
	const expired = times.pick || state.pick_host ? timelines.data?.warnings?.filter((text) => text.startsWith("retention")) : [];
	const title = [state.pick_host, ...state.match, formatSpan(times.pick ?? times.range, times.calendar.utc), "perfleet"];
	useEffect(() => { document.title = title.filter(Boolean).join(" · "); });

	const [isOrdering, setOrdering] = useState(false);
	const [burstsVersion, setBurstsVersion] = useState(0);
	function onOrdered({ id }: { id: string }): void {
		setOrdering(false);
		setBurstsVersion((version) => version + 1);
		go({ burst: id });
	}

	function link(): string {
		go(pinned(scope), true);
		return location.href;
	}

	return <>
		<TopBar actions={<>
			<button aria-pressed={isOrdering} title="Have the hosts in view record more for a while" onClick={() => setOrdering(!isOrdering)}>Burst…</button>
			<Downloads selection={selectionQuery(scope)} frames={framesQuery(state)} />
			<CopyButton label="Copy link" text={link} />
		</>}>
			<Link to={{ view: "" }} current={view === ""}>Profile</Link>
			<Link to={{ view: "threads" }} current={view === "threads"}>Threads</Link>
			<Link to={{ view: "compare" }} current={view === "compare"}>Compare</Link>
			<Link to={{ view: "hosts" }} current={view === "hosts"}>
				Hosts {troubled > 0 && <Badge kind="bad">{troubled} silent or lossy</Badge>}
				{lacking > 0 && <Badge kind="warn">{lacking} lacking frames</Badge>}
			</Link>
		</TopBar>
		<main>
			<Controls scope={scope} events={eventNames} refresh={refresh} />
			{isOrdering && <BurstForm scope={scope} rows={overview.loading ? undefined : rows} onOrdered={onOrdered} onClose={() => setOrdering(false)} />}
			<Bursts scope={scope} version={burstsVersion} onChange={() => setBurstsVersion((version) => version + 1)} refresh={refresh} />
			{times.unreadable.map((text) =>
				<p key={text} className="notice warn" role="alert">The link's {text} is not a span of time, and is ignored.</p>)}
			{stats.error ? <Failure message={stats.error} retry={refresh} /> : <>
				<section className="panel" aria-label={view === "hosts" ? "Fleet" : "Activity"}>
					<Warnings warnings={view === "hosts" ? timelines.data?.warnings : expired} />
					<Await answer={overview}>{([, answer]) => view === "hosts"
						? <Fleet scope={scope} rows={rows} /> : <Activity scope={scope} timelines={answer} />}
					</Await>
				</section>
				{stats.data && view !== "hosts" && <section className="panel" aria-label={view === "threads" ? "Threads" : "Profile"}>
					{view === "threads" ? <Threads scope={scope} /> : view === "compare" ? <Compare scope={scope} /> : <Profile scope={scope} />}
				</section>}
			</>}
		</main>
	</>;
}
