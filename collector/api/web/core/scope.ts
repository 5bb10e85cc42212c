// Turns the URL's state into time spans, and into the selections of API queries.
import { SpanAnswer } from "./answers";
import { Query } from "./api";
import { hasWaits, isField, isKeyOfWaits, Unit } from "./events";
import { equals, override, splitSelector, splitTyped } from "./matchers";
import { Calendar, LAST_TIME, parseTime } from "./parse_time";
import { Changes, go, NO_LENGTHS, NO_PICK, NO_THREAD, State } from "./state";
import { HOUR, iso, isoSpan, MINUTE, SECOND, Span, widen } from "./time";

export interface Times {
	calendar: Calendar;
	/** All that the collector holds. */
	stored: Span;
	/** What the timeline shows. */
	range: Span;
	/** A part of the range, chosen by dragging. */
	pick: Span | null;
	/** What the selection is compared with. */
	base: Span;
	/** Parameters of the URL that are not times, and so were ignored. */
	unreadable: string[];
}

export interface Scope extends Times {
	state: State;
	event: string;
	unit: Unit;
	/** The keys that the event's fields make, such as field_bytes. */
	fields: string[];
}

const DEFAULT_RANGE = 5 * MINUTE;
const LONGEST_BRIEF = 10 * MINUTE;

export function resolveTimes(state: State, answer: SpanAnswer, now: number): Times {
	const stored = widen({
		from: answer.from ? Date.parse(answer.from) : now - DEFAULT_RANGE,
		to: answer.to ? Date.parse(answer.to) + 1 : now,
	}, SECOND);
	const calendar = { now, utc: state.tz === "utc", latest: Math.min(stored.to + HOUR, LAST_TIME) };
	const unreadable: string[] = [];

	function read(prefix: "" | "pick_" | "base_"): Span | null {
		const [fromText, toText] = [state[`${prefix}from`], state[`${prefix}to`]];
		if (!fromText && !toText) return null;
		const from = fromText ? parseTime(fromText, calendar) : stored.from;
		const to = toText ? parseTime(toText, calendar) : Math.max(now, stored.to);
		if (from < to) return { from, to };
		unreadable.push(`${prefix}from=${fromText}, ${prefix}to=${toText}`);
		return null;
	}

	const range = read("") ?? { from: Math.max(stored.from, stored.to - DEFAULT_RANGE), to: stored.to };
	const pick = read("pick_");
	const usualBase = state.versus.length ? pick ?? range : pick ? range : before(range);
	return { calendar, stored, range, pick, base: read("base_") ?? usualBase, unreadable };
}

export function before(span: Span): Span {
	return { from: 2 * span.from - span.to, to: span.from };
}

/** Whether the selection is short enough to read its single samples unasked. */
export function isBrief({ pick, range }: Scope): boolean {
	const { from, to } = pick ?? range;
	return to - from <= LONGEST_BRIEF;
}

export function showsIdle(state: State): boolean {
	return /^(1|true)$/i.test(state.idle);
}

export function rangeQuery({ state, range, event }: Scope): Query {
	const { match, weight, min_period, max_period } = state;
	const idle = hasWaits(event) && !showsIdle(state) ? "0" : "";
	return { event, ...isoSpan(range), match, focus: state.focus, weight, min_period, max_period, idle };
}

function conditions({ state }: Scope): string[] {
	return state.pick_host ? [...state.match, equals("host", state.pick_host)] : state.match;
}

export function selectionQuery(scope: Scope): Query {
	return { ...rangeQuery(scope), ...isoSpan(scope.pick ?? scope.range), match: conditions(scope) };
}

/** Threads are made of several events, and the answer says which of them are idle. */
export function threadsQuery(scope: Scope): Query {
	return { ...selectionQuery(scope), event: "", weight: "", idle: "" };
}

/** The API's parameters that say which frames a stack shows. */
export function framesQuery({ inline, interpreter }: State): Query {
	return { inline, interpreter };
}

export function baseQuery(scope: Scope): Query {
	const match = override(conditions(scope), scope.state.versus);
	return { ...rangeQuery(scope), ...isoSpan(scope.base), match };
}

/** The changes that make all times absolute, so that the URL shows the same samples tomorrow. */
export function pinned({ state, range, base, event }: Scope): Changes {
	const changes: Changes = { ...isoSpan(range), event, live: "" };
	return state.base_from ? { ...changes, ...baseChanges(base) } : changes;
}

export function baseChanges(base: Span): Changes {
	return { base_from: iso(base.from), base_to: iso(base.to) };
}

export function showRange({ from, to }: Span): void {
	const possible = { from: Math.max(from, 0), to: Math.min(to, LAST_TIME) };
	if (possible.from < possible.to) go({ ...isoSpan(possible), ...NO_PICK, live: "" });
}

/** The chosen thread stays chosen. */
export function pickChanges(scope: Scope, { from, to }: Span, host: string): Changes {
	return { ...pinned(scope), pick_from: iso(Math.max(from, 0)), pick_to: iso(to), pick_host: host, zoom: "" };
}

export function pickSpan(scope: Scope, span: Span, host = ""): void {
	go({ ...pickChanges(scope, span, host), ...NO_THREAD });
}

/** Goes to another event, without the choices that would leave it no samples. */
export function eventChanges(state: State, event: string): Changes {
	const fits = (key = ""): boolean => !isField(key) && (hasWaits(event) || !isKeyOfWaits(key));
	const match = state.match.flatMap(splitSelector).filter((condition) => fits(splitTyped(condition)?.label));
	return { event, match, by: fits(state.by) ? state.by : "", weight: "", ...NO_LENGTHS };
}
