import { recall, remember, Store } from "./store";

export type Query = Record<string, string | number | string[]>;

export const token = new Store(recall("sessionStorage", "token") ?? recall("localStorage", "token"));
/** Why the collector wants a token, or another one; null while it is content. */
export const tokenDemand = new Store<string | null>(null);

export function setToken(value: string | null, lasting = false): void {
	remember("sessionStorage", "token", value);
	remember("localStorage", "token", lasting ? value : null);
	token.set(value);
	tokenDemand.set(null);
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

export async function request(url: string, signal: AbortSignal): Promise<Response> {
	const sent = token.get();
	const headers: HeadersInit = sent ? { Authorization: `Bearer ${sent}` } : {};
	const response = await fetch(url, { headers, signal }).catch(() => {
		throw new Error("The collector cannot be reached.");
	});
	if (response.ok) return response;
	const message = await messageOf(response);
	if (response.status === 401 || (response.status === 403 && sent))
		tokenDemand.set(sent ? message : "");
	throw new Error(message);
}

export function cutShort(): never {
	throw new Error("The collector's answer was cut short.");
}
