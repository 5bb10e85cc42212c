// What the page shows is a function of its URL. docs/reference/web.md lists the parameters.
import { hostPatterns } from "./matchers";
import { Store, useStore } from "./store";

const SINGLE = [
	"view", "from", "to", "tz", "live", "event", "focus", "pick_from", "pick_to", "pick_host",
	"base_from", "base_to", "order", "lanes", "by", "invert", "inline", "interpreter", "search", "zoom",
	"wide", "sort", "function", "dso", "callers_zoom", "callees_zoom", "host_sort",
	"weight", "idle", "min_period", "max_period", "threads", "thread_sort", "thread_host", "thread", "at", "link",
	"burst", "burst_sort",
] as const;
const REPEATED = ["match", "versus"] as const;

export type SingleKey = typeof SINGLE[number];
/** An absent parameter is "" or []. */
export type State = Record<SingleKey, string> & Record<typeof REPEATED[number], string[]>;
export type Changes = Partial<State>;

export const NO_THREAD: Changes = { thread_host: "", thread: "", at: "", link: "" };
export const NO_PICK: Changes = { pick_from: "", pick_to: "", pick_host: "", ...NO_THREAD };
export const NO_LENGTHS: Changes = { min_period: "", max_period: "" };

function readUrl(): State {
	const query = new URLSearchParams(location.search);
	const state = {} as State;
	for (const key of SINGLE) state[key] = query.get(key) ?? "";
	for (const key of REPEATED) state[key] = query.getAll(key).filter(Boolean);
	// So that the query of any API call is also a link to the page.
	const hosts = query.getAll("host").filter(Boolean);
	if (hosts.length) state.match.push(hostPatterns(hosts));
	return state;
}

const current = new Store(readUrl());
addEventListener("popstate", () => current.set(readUrl()));

export function useUrlState(): State {
	return useStore(current);
}

export function urlWith(changes: Changes): string {
	const state = { ...current.get(), ...changes };
	const query = new URLSearchParams();
	for (const key of [...SINGLE, ...REPEATED])
		for (const value of [state[key]].flat()) if (value) query.append(key, value);
	const url = new URL(location.href);
	url.search = query.toString().replaceAll("%3A", ":");
	url.hash = "";
	return url.href;
}

/** Back undoes each call, except those that replace the entry before them. */
export function go(changes: Changes, replace = false): void {
	const url = urlWith(changes);
	if (url === location.href) return;
	history[replace ? "replaceState" : "pushState"](null, "", url);
	current.set(readUrl());
}
