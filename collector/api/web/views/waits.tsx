// What was waiting in the selection: each function with its reason, its wakers and its longest wait.
import { useMemo } from "react";
import { sum } from "../charts/series";
import { Await, both } from "../controls/status";
import { Meter } from "../controls/table";
import { Link } from "../controls/widgets";
import { ThreadsAnswer } from "../core/answers";
import { Query } from "../core/api";
import { isWallTime, OFF_CPU } from "../core/events";
import { count, duration } from "../core/format";
import { eventChanges, framesQuery, isBrief, pickChanges, pinned, Scope, selectionQuery, showsIdle, threadsQuery } from "../core/scope";
import { Changes, go, State } from "../core/state";
import { around, isoSpan, Span } from "../core/time";
import { Answer, useAnswer } from "../core/use_answer";
import { Activity, activityOf, choosing, lanesOf, lengthNs, threadKey } from "../threads/activity";
import { RUNNING } from "../threads/states";
import { StateName } from "../threads/words";
import { FunctionLink } from "./profile_parts";

interface Row {
	dso: string;
	symbol: string;
	wait: string;
	self: number;
}

interface Recording {
	from: string | null;
	to: string | null;
}

interface Report {
	period: number;
	rows: Row[];
}

/** Of each thread. */
const LONGEST_WAITS = 100;
const MOST_THREADS = 100;
const MOST_FETCHED = 1000;
const MOST_ROWS = 50;
const WAIT_MARGIN = 1.25;
const LEAST_SEEN = 0.02;
const LEAST_SHOWN_MS = 10;
/** A smaller share of the selection is no excess over the usual. */
const LEAST_EXCESS = 0.01;

function listed(names: string[], most: number): string {
	const more = names.length - most;
	return more > 1 ? `${names.slice(0, most).join(", ")} and ${count(more)} more` : names.join(", ");
}

export function NoWaits({ hosts }: { hosts: string[] }): JSX.Element | null {
	return hosts.length ? <p className="notice warn no-waits">
		<b>{listed(hosts, 5)}</b> did not record waits at this time. To see what threads wait for, start the agent
		with <code>--trace-offcpu</code>.
	</p> : null;
}

export function AskForWaits({ scope, primary }: { scope: Scope; primary?: boolean }): JSX.Element {
	return <Link className={primary ? "button primary" : ""} to={{ ...pinned(scope), ...eventChanges(scope.state, OFF_CPU), view: "", function: "", dso: "" }}>
		What was waiting?
	</Link>;
}

export function IdleSwitch({ state, what }: { state: State; what: string }): JSX.Element {
	const shown = showsIdle(state);
	return <button title="A thread is idle while it waits for work, as those of a pool do" onClick={() => go({ idle: shown ? "" : "1" })}>
		{shown ? "Hide" : "Show"} {what}
	</button>;
}

function placeKey(symbol: string | null, wait: string): string {
	return `${wait} ${symbol}`;
}

/** The threads' longest waits, by function and reason, with the longest first. */
function groupWaits(answer: ThreadsAnswer, withIdle: boolean): Map<string, Activity[]> {
	const waits = lanesOf(answer).flatMap((lane) => lane.thread.longest.map((span) => activityOf(lane, span)))
		.filter(({ span }) => withIdle || !span.wait?.idle).sort((a, b) => b.span.length_ns - a.span.length_ns || lengthNs(b) - lengthNs(a));
	const groups = new Map<string, Activity[]>();
	for (const wait of waits) {
		const key = placeKey(wait.span.function, wait.span.state);
		const group = groups.get(key);
		if (group) group.push(wait);
		else groups.set(key, [wait]);
	}
	return groups;
}

/** Threads that queue for a lock wake each other. The one that held them all up comes first. */
function wakersOf(waits: Activity[]): string[] {
	const long = waits.filter((wait) => lengthNs(wait) * 10 >= lengthNs(waits[0]));
	const waiters = new Set(long.map(({ lane }) => threadKey(lane.thread)));
	const queued = ({ lane, waker }: Activity): number => Number(waiters.has(threadKey({ host: lane.thread.host, tid: waker?.tid ?? 0 })));
	return [...new Set(long.sort((a, b) => queued(a) - queued(b)).flatMap(({ waker }) => waker ? [waker.comm] : []))];
}

/** The changes that bring a wait into sight with its start and its end. None if it is in sight, or too long for that. */
export function showing(scope: Scope, { from, to, lane }: Activity): Changes {
	const view = scope.pick ?? scope.range;
	if (from >= view.from && to <= view.to && to - from >= LEAST_SEEN * (view.to - view.from)) return {};
	const span = around((from + to) / 2, Math.max(WAIT_MARGIN * (to - from), LEAST_SHOWN_MS));
	return isBrief({ ...scope, pick: span }) ? pickChanges(scope, span, scope.state.pick_host && lane.thread.host) : {};
}

function Examples({ scope, waits }: { scope: Scope; waits?: Activity[] }): JSX.Element {
	if (!waits) return <><td /><td /></>;
	const [longest] = waits;
	const wakers = wakersOf(waits);
	return <>
		<td className="wakers name" title={wakers.join("\n")}>{listed(wakers, 1)}</td>
		<td><Link to={{ ...pinned(scope), ...showing(scope, longest), ...choosing(longest), view: "threads" }} title="Show this wait among the threads, and who kept it waiting">
			{duration(lengthNs(longest))} by <span className="name">{longest.lane.thread.comm}</span> →
		</Link></td>
	</>;
}

function useLongestWaits(scope: Scope): Answer<ThreadsAnswer> {
	const { from, to } = scope.pick ?? scope.range;
	const query: Query = { ...threadsQuery(scope), ...framesQuery(scope.state), step: `${to - from}ms`, limit: MOST_THREADS, longest: LONGEST_WAITS };
	return useAnswer<ThreadsAnswer>("threads", isBrief(scope) ? query : null);
}

function rowKey({ dso, symbol, wait }: Row): string {
	return `${placeKey(symbol, wait)} ${dso}`;
}

function recordedMs(streams: Recording[], { from, to }: Span): number {
	return sum(streams.map((stream) =>
		Math.max(0, Math.min(Date.parse(stream.to ?? ""), to) - Math.max(Date.parse(stream.from ?? ""), from)) || 0));
}

/** How much longer the rest of the range was recorded than the picked moment, or 0 if too little to tell what is usual. */
function restFactor({ pick, range }: Scope, streams: Recording[]): number {
	const factor = pick ? recordedMs(streams, range) / recordedMs(streams, pick) - 1 : 0;
	return factor >= 1 && factor < Infinity ? factor : 0;
}

/** A server always has threads that wait. Those that waited more than they usually do come first. */
function unusualFirst(picked: Report, whole: Report, factor: number): (Row & { usual: number })[] {
	const inRange = new Map(whole.rows.map((row) => [rowKey(row), row.self]));
	const excess = ({ self: ns, usual }: Row & { usual: number }): number => Math.max(ns - usual, LEAST_EXCESS * picked.period);
	return picked.rows.filter((row) => row.self)
		.map((row) => ({ ...row, usual: factor && Math.max(0, (inRange.get(rowKey(row)) ?? 0) - row.self) / factor }))
		.sort((a, b) => excess(b) - excess(a)).slice(0, MOST_ROWS);
}

export function WaitTable({ scope }: { scope: Scope }): JSX.Element {
	const { pick, range } = scope;
	const compares = pick !== null && pick.from >= range.from && pick.to <= range.to;
	const query: Query = { ...selectionQuery(scope), ...framesQuery(scope.state), by: "dso,symbol,wait", limit: MOST_FETCHED };
	const report = useAnswer<Report>("report", query);
	const whole = useAnswer<Report>("report", compares ? { ...query, ...isoSpan(range) } : null);
	const recordings = useAnswer<{ streams: Recording[] }>("streams",
		compares ? { event: scope.event, match: query.match, ...isoSpan(range), limit: 0 } : null);
	const factor = compares && recordings.data && !recordings.loading ? restFactor(scope, recordings.data.streams) : 0;
	const threads = useLongestWaits(scope);
	const groups = useMemo(() => threads.data && !threads.loading ? groupWaits(threads.data, showsIdle(scope.state)) : undefined,
		[threads.data, threads.loading, scope.state.idle]);
	const brief = isBrief(scope);
	return <Await answer={both(report, factor ? whole : report)}>{([picked, inRange]) => <>
		<div className="table waits"><table aria-label="Waits">
			<thead><tr>
				<th>Function</th><th>{isWallTime(scope.event) ? "State" : "Waited for"}</th><th className="number">Time</th>
				{factor > 0 && <th className="number" title="The mean for an equally long time in the rest of the range">Usually</th>}
				{brief && <><th title="Who ended the longest of these waits">Woken by</th><th>Longest wait</th></>}
			</tr></thead>
			<tbody>{unusualFirst(picked, inRange, factor).map((row, index) => <tr key={index}>
				<td className="wide"><FunctionLink symbol={row.symbol} dso={row.dso} /></td>
				<td><StateName state={row.wait || RUNNING} /></td>
				<td className="number"><Meter unit={scope.unit} part={row.self} whole={picked.period} /></td>
				{factor > 0 && <td className="number muted">{duration(row.usual)}</td>}
				{brief && <Examples scope={scope} waits={groups?.get(placeKey(row.symbol, row.wait))} />}
			</tr>)}</tbody>
		</table></div>
		{!brief && <p className="muted hint">Select ten minutes or less to see wakers and single waits.</p>}
		{threads.error && <p className="bad hint" role="alert">Wakers: {threads.error}</p>}
	</>}</Await>;
}
