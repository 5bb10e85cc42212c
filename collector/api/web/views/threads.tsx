// The Threads view: a lane for each thread of the selection, and the chain of wakers of one wait.
import { useMemo } from "react";
import { Await, LossBadges, Warnings } from "../controls/status";
import { Choice, Link } from "../controls/widgets";
import { ThreadsAnswer } from "../core/answers";
import { Query } from "../core/api";
import { count, counted } from "../core/format";
import { equals } from "../core/matchers";
import { framesQuery, isBrief, pickChanges, pinned, Scope, showsIdle, threadsQuery } from "../core/scope";
import { go, NO_PICK } from "../core/state";
import { around, isoSpan, MINUTE, parseFine, Span } from "../core/time";
import { Answer, useAnswer, useLoaded } from "../core/use_answer";
import { choosing, Lane, lanesOf, threadKey, timeOf } from "../threads/activity";
import { Chain, followWakers, Moment } from "../threads/chain";
import { ThreadLanes } from "../threads/thread_lanes";
import { Legend } from "../threads/words";
import { Pick } from "./profile_parts";
import { WaitChain } from "./wait_chain";
import { IdleSwitch, NoWaits } from "./waits";

const USUAL_THREADS = 100;
const MOST_THREADS = 1000;
/** Of all threads together. A step makes at most two spans, of some 200 bytes each. */
const MOST_STEPS = 60_000;
const collator = new Intl.Collator("en", { numeric: true });

function resolution({ from, to }: Span, limit: number): Query {
	const steps = Math.min(MOST_STEPS / limit, 600);
	return { step: `${Math.ceil((to - from) * 1000 / steps)}us` };
}

/** The list of a stack is short, and an interpreter's own frames would fill it. */
function stackQuery({ state }: Scope): Query {
	return { ...framesQuery(state), interpreter: state.interpreter || "0" };
}

function byName({ thread: a }: Lane, { thread: b }: Lane): number {
	return collator.compare(a.host, b.host) || a.pid - b.pid || collator.compare(a.comm, b.comm) || a.tid - b.tid;
}

/** What the URL has chosen, or else the longest wait of the thread that waited the most. */
function chosenMoment({ state }: Scope, lanes: Lane[]): Moment | undefined {
	const time = parseFine(state.at);
	if (/^\d{1,10}$/.test(state.thread) && time > 1) return { host: state.thread_host, tid: Number(state.thread), time };
	const [lane] = lanes;
	const span = lane?.thread.longest[0];
	if (!span || span.wait?.idle) return undefined;
	const { from, to } = timeOf(lane, span);
	return { host: lane.thread.host, tid: lane.thread.tid, time: (from + to) / 2 };
}

/** Adds the lanes of the chain that the filters or the limit hide, each below the thread that it woke. */
function useChainLanes(scope: Scope, listed: Lane[], chain: Chain | undefined, query: Query): Lane[] {
	const threads = chain?.links.map((link) => link.activity.lane.thread) ?? [];
	const keys = new Set(listed.map((lane) => threadKey(lane.thread)));
	const hidden = threads.filter((thread) => !keys.has(threadKey(thread)));
	const { data } = useAnswer<ThreadsAnswer>("threads", hidden.length ? {
		...isoSpan(scope.pick ?? scope.range), ...query, limit: MOST_THREADS,
		match: [equals("host", hidden[0].host), `tid=~"${hidden.map((thread) => thread.tid).join("|")}"`],
	} : null);
	return useMemo(() => {
		const [lanes, fetched] = [[...listed], data ? lanesOf(data) : []];
		let above = lanes.length - 1;
		for (const thread of threads) {
			const isIt = (lane: Lane): boolean => threadKey(lane.thread) === threadKey(thread);
			const [row, lane] = [lanes.findIndex(isIt), fetched.find(isIt)];
			if (row >= 0) above = row;
			else if (lane) lanes.splice(++above, 0, lane);
		}
		return lanes;
	}, [listed, chain, data]);
}

function Details({ scope, answer, query }: { scope: Scope; answer: Answer<ThreadsAnswer>; query: Query }): JSX.Element {
	const { state } = scope;
	const loaded = useMemo(() => answer.data ? lanesOf(answer.data) : [], [answer.data]);
	const listed = useMemo(() => {
		const kept = loaded.filter((lane) => showsIdle(state) || !lane.thread.idle);
		return state.thread_sort === "name" ? kept.sort(byName) : kept;
	}, [loaded, state.idle, state.thread_sort]);
	const moment = chosenMoment(scope, loaded);
	const followed = useLoaded<Chain>(moment && !answer.loading ? JSON.stringify([moment, query]) : null,
		(signal) => followWakers(moment as Moment, loaded, stackQuery(scope), signal));
	const chain = moment && followed.data;
	const lanes = useChainLanes(scope, listed, chain, query);
	const activities = chain?.links.map((link) => link.activity) ?? [];
	const current = activities[Number(state.link)] ? Number(state.link) : 0;
	if (!lanes.length) return <p className="placeholder">{loaded.length ? "All threads were idle." : "The selection has no threads."}</p>;

	return <div className="threads">
		<div>
			<ThreadLanes lanes={lanes} view={scope.pick ?? scope.range} utc={scope.calendar.utc} chain={activities} current={activities[current]}
				onChoose={(activity) => go({ ...pinned(scope), ...choosing(activity) })}
				onZoom={(span) => go(pickChanges(scope, span, state.pick_host))} />
			<p className="muted hint">
				Click for the stack and the waker. Drag to zoom in.
				{lanes.length > listed.length && ` Added for the chain: ${counted(lanes.length - listed.length, "thread")} that would be hidden.`}
			</p>
		</div>
		<aside aria-label="Chosen span">
			{moment && !state.thread && <h3>The longest wait of the thread that waited the most</h3>}
			{!moment ? <p className="placeholder">Click a lane.</p>
				: <Await answer={followed}>{(found) => <WaitChain key={JSON.stringify(moment)} scope={scope} chain={found} current={current} />}</Await>}
		</aside>
	</div>;
}

function Counts({ scope: { state }, answer, limit }: { scope: Scope; answer: ThreadsAnswer; limit: number }): JSX.Element {
	const total = answer.thread_count - (showsIdle(state) ? 0 : answer.idle_count);
	return <span className="grow summary">
		{total > limit && `The first ${count(limit)} of `}{counted(total, "thread")}{" "}
		{total > limit && limit < MOST_THREADS && <><Link to={{ threads: String(Math.min(limit * 4, MOST_THREADS)) }}>Show more</Link>{" "}</>}
		<LossBadges loss={answer.loss} />
	</span>;
}

function BriefThreads({ scope }: { scope: Scope }): JSX.Element {
	const { state } = scope;
	const view = scope.pick ?? scope.range;
	const limit = /^[1-9]\d*$/.test(state.threads) ? Math.min(Number(state.threads), MOST_THREADS) : USUAL_THREADS;
	const query = { ...resolution(view, limit), ...stackQuery(scope) };
	const answer = useAnswer<ThreadsAnswer>("threads", { ...threadsQuery(scope), ...query, limit });
	const zoomOut = (): void => go(pickChanges(scope, around((view.from + view.to) / 2, 2 * (view.to - view.from)), state.pick_host));
	return <Await answer={answer}>{(threads) => <>
		<header className="row">
			<h2>Threads</h2>
			<Pick scope={scope} zoomable={false} />
			{scope.pick && <button onClick={zoomOut}>Zoom out</button>}
			<Counts scope={scope} answer={threads} limit={limit} />
			{threads.idle_count > 0 && <IdleSwitch state={state} what={counted(threads.idle_count, "idle thread")} />}
			<Choice label="Order" value={state.thread_sort} onChange={(order) => go({ thread_sort: order })}
				options={[["", "most waiting"], ["name", "host, process and name"]]} />
		</header>
		<Warnings warnings={threads.warnings} />
		<NoWaits hosts={threads.hosts.filter((host) => !host.records_waits).map((host) => host.name)} />
		<Legend />
		<Details scope={scope} answer={answer} query={query} />
	</>}</Await>;
}

export function Threads({ scope }: { scope: Scope }): JSX.Element {
	const { to } = scope.pick ?? scope.range;
	return isBrief(scope) ? <BriefThreads scope={scope} /> : <p className="placeholder">
		Threads are shown for ten minutes or less. Drag over the timeline, or type a time.{" "}
		<Link to={{ ...isoSpan({ from: to - 5 * MINUTE, to }), ...NO_PICK }}>Show the last five minutes</Link>
	</p>;
}
