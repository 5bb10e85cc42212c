// Reads the answer of GET threads as lanes, and a lane's spans as what its thread did.
import { Shares, StackFrame, Thread, ThreadsAnswer, ThreadSpan, Waker } from "../core/answers";
import { Changes } from "../core/state";
import { fineIso, parseFine, Span } from "../core/time";
import { IDLE } from "./states";

export interface Lane {
	thread: Thread;
	answer: ThreadsAnswer;
	/** The time from which its spans count. */
	origin: number;
}

/** A span on fleet time. A single wait is whole, also outside the time that was asked for. */
export interface Activity extends Span {
	lane: Lane;
	span: ThreadSpan;
	waker: Waker | null;
}

export function lanesOf(answer: ThreadsAnswer): Lane[] {
	const origin = parseFine(answer.from ?? "");
	return answer.threads.map((thread) => ({ thread, answer, origin }));
}

export function threadKey({ host, tid }: { host: string; tid: number | string }): string {
	return `${tid} ${host}`;
}

/** Within the time that was asked for. */
export function timeOf({ origin }: Lane, span: ThreadSpan): Span {
	return { from: origin + span.start_ns / 1e6, to: origin + (span.start_ns + span.length_ns) / 1e6 };
}

export function activityOf(lane: Lane, span: ThreadSpan): Activity {
	if (!span.wait) return { lane, span, waker: null, ...timeOf(lane, span) };
	const from = parseFine(span.wait.start);
	return { lane, span, waker: span.wait.waker, from, to: from + span.wait.length_ns / 1e6 };
}

export function lengthNs({ span }: Activity): number {
	return (span.wait ?? span).length_ns;
}

/** The index of the first span that ends after the time. */
export function spanIndexAt(lane: Lane, time: number): number {
	const { spans } = lane.thread;
	let [low, high] = [0, spans.length];
	while (low < high) {
		const middle = (low + high) >> 1;
		if (timeOf(lane, spans[middle]).to > time) high = middle;
		else low = middle + 1;
	}
	return low;
}

/** One of the longest waits wins over the mixed span that it lies in. */
export function activityAt(lane: Lane, time: number): Activity | undefined {
	const { spans, longest } = lane.thread;
	const index = spanIndexAt(lane, time);
	return [...longest, ...spans.slice(index, index + 1)].map((span) => activityOf(lane, span))
		.find(({ from, to }) => from <= time && time < to);
}

/** The innermost frame first. */
export function stackOf({ lane: { answer }, span }: Activity): StackFrame[] {
	const frames = [];
	for (let entry = answer.stacks[span.stack]; entry; entry = answer.stacks[entry[0]]) frames.push(answer.frames[entry[1]]);
	return frames;
}

/** A span's nanoseconds by state, with all idle waits as one state. */
export function sharesOf({ state, length_ns: ns, shares, idle_shares: idle = {}, wait }: ThreadSpan): Shares {
	if (!shares) return { [wait?.idle ? IDLE : state]: ns };
	const found: Shares = { ...shares, [IDLE]: 0 };
	for (const [reason, idleNs] of Object.entries(idle)) {
		found[reason] -= idleNs;
		found[IDLE] += idleNs;
	}
	return found;
}

export function addShares(spans: ThreadSpan[]): Shares {
	const sums: Shares = {};
	for (const span of spans)
		for (const [state, ns] of Object.entries(sharesOf(span))) sums[state] = (sums[state] ?? 0) + ns;
	return sums;
}

export function largestFirst(shares: Shares): [state: string, ns: number][] {
	return Object.entries(shares).filter(([, ns]) => ns > 0).sort((a, b) => b[1] - a[1]);
}

/** The changes to the URL that choose it. */
export function choosing({ lane, span }: Pick<Activity, "lane" | "span">): Changes {
	const { from, to } = timeOf(lane, span);
	return { thread_host: lane.thread.host, thread: String(lane.thread.tid), at: fineIso((from + to) / 2), link: "" };
}
