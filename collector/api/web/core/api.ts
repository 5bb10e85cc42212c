// Sends requests to the collector's API, and keeps the token.
import { readStored, writeStored, Store } from "./store";

export type Query = Record<string, string | number | string[]>;

export const token = new Store(readStored("sessionStorage", "token") ?? readStored("localStorage", "token"));
/** Why the collector wants a token, or another one; null while it accepts the requests. */
export const tokenPromptReason = new Store<string | null>(null);

export function setToken(value: string | null, lasting = false): void {
	writeStored("sessionStorage", "token", value);
	writeStored("localStorage", "token", lasting ? value : null);
	token.set(value);
	tokenPromptReason.set(null);
}

/** Relative, so that the page also works under a proxy's path prefix. */
export function apiUrl(route: string, query: Query): string {
	const search = new URLSearchParams();
	for (const [key, values] of Object.entries(query))
		for (const value of [values].flat()) if (value !== "") search.append(key, String(value));
	return `api/v1/${route}?${search}`;
}

async function messageOf(response: Response): Promise<string> {
	const body = await response.json().catch(() => null);
	return body?.error?.message ?? `The collector answered ${response.status} ${response.statusText}`;
}

/** An answer of the collector that is an error. */
export class Refusal extends Error {
	constructor(message: string, readonly status: number) {
		super(message);
	}
}

async function exchange(url: string, init: RequestInit): Promise<Response> {
	const sent = token.get();
	const headers: HeadersInit = sent ? { Authorization: `Bearer ${sent}` } : {};
	const response = await fetch(url, { ...init, headers }).catch(() => {
		throw new Error("The collector cannot be reached.");
	});
	if (response.ok) return response;
	const message = await messageOf(response);
	// A token that may not change anything is still good for looking.
	if (response.status === 401 || (response.status === 403 && sent && !init.method))
		tokenPromptReason.set(sent ? message : "");
	throw new Refusal(message, response.status);
}

export function request(url: string, signal: AbortSignal): Promise<Response> {
	return exchange(url, { signal });
}

export function throwTruncated(): never {
	throw new Error("The collector's answer was cut short.");
}

export async function fetchJson<T>(route: string, query: Query, signal: AbortSignal): Promise<T> {
	return (await request(apiUrl(route, query), signal)).json().catch(throwTruncated);
}

export async function send<T>(method: "POST" | "DELETE", route: string, body?: object): Promise<T> {
	return (await exchange(apiUrl(route, {}), { method, body: body && JSON.stringify(body) })).json().catch(throwTruncated);
}
