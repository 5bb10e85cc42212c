// React hooks that fetch the answers to API queries.
import { createContext, useContext, useEffect, useState } from "react";
import { apiUrl, fetchJson, Query } from "./api";
import { Store } from "./store";

export interface Answer<T> {
	/** While loading, the previous query's data, so that the page does not jump. */
	data?: T;
	error?: string;
	loading: boolean;
	retry: () => void;
}

/** All answers below it are fetched again when its value changes. */
export const Generation = createContext("");
export const pendingRequests = new Store(0);

/** Loads again when the id changes, and stays loading for as long as it is null. */
export function useLoaded<T>(id: string | null, load: (signal: AbortSignal) => Promise<T>): Answer<T> {
	const [attempt, setAttempt] = useState(0);
	const key = `${useContext(Generation)} ${attempt} ${id}`;
	const [settled, setSettled] = useState<{ key?: string; data?: T; error?: string }>({});

	useEffect(() => {
		if (!id) return undefined;
		const abort = new AbortController();
		pendingRequests.set(pendingRequests.get() + 1);
		load(abort.signal)
			.then((data: T) => ({ data }), (error: Error) => ({ error: error.message }))
			.then((outcome) => {
				if (!abort.signal.aborted) setSettled({ key, ...outcome });
				pendingRequests.set(pendingRequests.get() - 1);
			});
		return () => abort.abort();
	}, [key]);

	const loading = settled.key !== key;
	const retry = (): void => setAttempt(attempt + 1);
	return { data: settled.data, error: loading ? undefined : settled.error, loading, retry };
}

/** Stays loading for as long as the query is null. */
export function useAnswer<T>(route: string, query: Query | null): Answer<T> {
	return useLoaded(query && apiUrl(route, query), (signal) => fetchJson<T>(route, query ?? {}, signal));
}
