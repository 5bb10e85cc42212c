// Follows a wait to its waker, finds what the waker did meanwhile, and so on.
import { ThreadsAnswer, ThreadSpan } from "../core/answers";
import { fetchJson, Query } from "../core/api";
import { equals } from "../core/matchers";
import { fineIso, Span } from "../core/time";
import { Activity, activityAt, activityOf, addShares, Lane, lanesOf, largestFirst, sharesOf, threadKey } from "./activity";
import { IDLE } from "./states";

export interface Link {
	/** What the thread did. For a waker, an example of what it did the most. */
	activity: Activity;
	/** Set if no single span stands for the time in which it kept the other waiting. */
	mostly?: { state: string; ns: number; ofNs: number };
}

export interface Chain {
	links: Link[];
	/** Why the last link's waker is not followed. */
	end?: "unrecorded" | "long";
}

export interface Moment {
	host: string;
	tid: number;
	time: number;
}

/** Each waker that the loaded lanes cannot explain costs a query. */
const MOST_QUERIES = 12;
/** A single wait stands for a time if it takes this much of it. */
const MOST_OF = 0.5;
/** A waker's idle time explains a wait only if the waker did next to nothing else. */
const LEAST_WORK = 0.1;

function overlap(a: Span, b: Span): Span {
	return { from: Math.max(a.from, b.from), to: Math.min(a.to, b.to) };
}

function shareOf(part: Span, whole: Span): number {
	const { from, to } = overlap(part, whole);
	return (to - from) / (whole.to - whole.from);
}

/** The wait that takes most of the time, if the lane has it. */
function longWait(lane: Lane, during: Span): Link | undefined {
	const activity = activityAt(lane, (during.from + during.to) / 2);
	const isLong = activity?.span.wait && !activity.span.wait.idle && shareOf(activity, during) >= MOST_OF;
	return isLong ? { activity } : undefined;
}

/** The lane must cover just that time. */
function mainActivity(lane: Lane, during: Span): Link | undefined {
	const { spans, longest } = lane.thread;
	const ofNs = (during.to - during.from) * 1e6;
	const shares = largestFirst(addShares(spans));
	if (!shares.length) return undefined;
	const [state, ns] = shares.find(([one, oneNs]) => one !== IDLE && oneNs >= LEAST_WORK * ofNs) ?? shares[0];
	const timeIn = (span: ThreadSpan): number => sharesOf(span)[state] ?? 0;
	const mostFirst = (a: ThreadSpan, b: ThreadSpan): number => Number(b.stack > 0) - Number(a.stack > 0) || timeIn(b) - timeIn(a);
	// A mixed span's stack may be of another state, so a single wait is the better example.
	const [example] = [longest, spans].flatMap((some) => some.filter(timeIn).sort(mostFirst));
	const activity = activityOf(lane, example);
	return example.wait && shareOf(activity, during) >= MOST_OF ? { activity } : { activity, mostly: { state, ns, ofNs } };
}

/** Asks for one thread, whatever the page's filters are. */
async function fetchLane(host: string, tid: number, { from, to }: Span, frames: Query, signal: AbortSignal): Promise<Lane | undefined> {
	const match = [equals("host", host), equals("tid", String(tid))];
	const query = { from: fineIso(from), to: fineIso(to), match, longest: 20, ...frames };
	return lanesOf(await fetchJson<ThreadsAnswer>("threads", query, signal))[0];
}

export async function followWakers(start: Moment, loaded: Lane[], frames: Query, signal: AbortSignal): Promise<Chain> {
	const { host, time } = start;
	const byKey = new Map(loaded.map((lane) => [threadKey(lane.thread), lane]));
	const at = (lane?: Lane): Activity | undefined => lane && activityAt(lane, time);
	const first = at(byKey.get(threadKey(start))) ?? at(await fetchLane(host, start.tid, { from: time - 1, to: time + 1 }, frames, signal));
	if (!first) return { links: [] };

	const links: Link[] = [{ activity: first }];
	let during: Span = first;
	for (let queries = 0; ;) {
		const { activity, mostly } = links[links.length - 1];
		const tid = activity.waker?.tid;
		if (!tid || mostly) return { links };
		during = overlap(during, activity);
		const known = byKey.get(threadKey({ host, tid }));
		let link = known && longWait(known, during);
		if (!link) {
			if (++queries > MOST_QUERIES) return { links, end: "long" };
			const lane = await fetchLane(host, tid, during, frames, signal);
			link = lane && (longWait(lane, during) ?? mainActivity(lane, during));
		}
		if (!link) return { links, end: "unrecorded" };
		// A waker's own wait ends before the one that it ends, so the chain cannot go round.
		if (!link.mostly && link.activity.to >= activity.to) return { links };
		links.push(link);
	}
}
