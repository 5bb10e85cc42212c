// Describes the API's bursts, puts them into words, and turns one into a selection.
import { useContext, useEffect, useState } from "react";
import { fetchJson, Query, apiUrl } from "./api";
import { count, duration } from "./format";
import { isKeyOfHosts } from "./keys";
import { anyHost, hostPatterns, splitSelector, splitTyped } from "./matchers";
import { pickChanges, Scope } from "./scope";
import { Changes, NO_THREAD } from "./state";
import { isoSpan, SECOND, Span, widen } from "./time";
import { Generation } from "./use_answer";

export interface Group {
	events?: string[];
	frequency?: number;
	period?: number;
}

export interface Order {
	host: string[];
	match: string | null;
	seconds: number | null;
	groups: Group[];
	note: string | null;
}

/** The worst first, each with the kind of its badge. */
export const HOST_STATES = { refused: "bad", unreachable: "bad", waiting: "warn", running: "good", done: "" };
export type HostState = keyof typeof HOST_STATES;

export interface Burst extends Order {
	id: string;
	state: "running" | "done" | "cancelled";
	start: string;
	end: string | null;
	ordered_by: string | null;
	ordered_from: string | null;
	cancelled_at: string | null;
	cancelled_by: string | null;
	cancelled_from: string | null;
	counts: Record<HostState, number>;
}

export interface BurstHost {
	host: string;
	state: HostState;
	reason: string | null;
	groups: Group[] | null;
	started: string | null;
}

export interface BurstWithHosts extends Burst {
	hosts: BurstHost[];
}

const POLL_MS = 1000;
/** The API's limit for a regular expression is 4096 bytes. */
const LONGEST_PATTERN = 4000;

export function groupsText(groups: Group[]): string {
	return groups.map(({ events, frequency, period }) => {
		const speed = frequency ? `${count(frequency)} Hz` : period ? `period ${count(period)}` : "";
		return [events?.join(","), speed].filter(Boolean).join(" at ");
	}).join(", ");
}

export function orderText(burst: Burst): string {
	return `${groupsText(burst.groups)}, ${burst.seconds ? `for ${duration(burst.seconds * 1e9)}` : "as a standing rule"}`;
}

export function targetText({ host, match }: Order): string {
	return [...host.slice(0, 3).map((one) => one !== "*" ? one : match ? "" : "all hosts"), host.length > 3 && `and ${count(host.length - 3)} more`, match].filter(Boolean).join(" ");
}

/** Whether its states change soon. Those of a standing rule may stay as they are for ever. */
export function isUnderWay(burst: Burst): boolean {
	return burst.state === "running" && (burst.end !== null || burst.counts.waiting > 0);
}

export function isOnHosts(condition: string): boolean {
	return isKeyOfHosts(splitTyped(condition)?.label ?? "");
}

export function hostConditions(match: string[]): string[] {
	return match.flatMap(splitSelector).filter(isOnHosts);
}

/** A standing rule is taken to last until latest. */
export function burstSpan(burst: Burst, latest: number): Span {
	const from = Date.parse(burst.start);
	return { from, to: Math.max(burst.end ? Date.parse(burst.end) : latest, from + 1) };
}

/** Exactly the hosts that ran it or are about to, unless they are too many to name. */
function conditionsOf(burst: BurstWithHosts): string[] {
	const fits = (condition: string): boolean => new TextEncoder().encode(condition).length <= LONGEST_PATTERN;
	const ran = burst.hosts.filter((host) => host.started || host.state === "waiting").map(({ host }) => host);
	if (ran.length && fits(anyHost(ran))) return [anyHost(ran)];
	return [burst.host.length ? hostPatterns(burst.host) : "", ...splitSelector(burst.match ?? "")].filter((one) => one && fits(one));
}

/** Selects its time and hosts. The range stays if it holds the burst, and so do filters on other things. */
export function burstChanges(scope: Scope, burst: BurstWithHosts): Changes {
	const { range, state } = scope;
	const span = burstSpan(burst, range.to);
	if (!burst.end && span.from < range.from) span.from = range.from;
	const shown = span.from >= range.from && span.to <= range.to ? range
		: widen({ from: span.from - (span.to - span.from), to: span.to }, SECOND);
	const match = [...state.match.flatMap(splitSelector).filter((one) => !isOnHosts(one)), ...conditionsOf(burst)];
	return { ...pickChanges(scope, span, ""), ...isoSpan(shown), ...NO_THREAD, match, burst: burst.id };
}

interface Polled<T> {
	data?: T;
	error?: string;
}

/** Asks again each second while goesOn holds, without the page's sign of loading. A new version asks at once. */
export function usePolled<T>(route: string, query: Query, goesOn: (data: T) => boolean, version: number): Polled<T> {
	const [polled, setPolled] = useState<Polled<T>>({});

	useEffect(() => {
		const abort = new AbortController();
		let timer = 0;
		let again = false;
		async function poll(): Promise<void> {
			try {
				const data = await fetchJson<T>(route, query, abort.signal);
				again = goesOn(data);
				if (!abort.signal.aborted) setPolled({ data });
			} catch (error) {
				if (!abort.signal.aborted) setPolled(({ data }) => ({ data, error: (error as Error).message }));
			}
			if (again && !abort.signal.aborted) timer = setTimeout(poll, POLL_MS);
		}
		poll();
		return () => {
			abort.abort();
			clearTimeout(timer);
		};
	}, [apiUrl(route, query), useContext(Generation), version]);
	return polled;
}
