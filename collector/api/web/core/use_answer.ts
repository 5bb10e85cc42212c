// A React hook that fetches the answer to an API query.
import { createContext, useContext, useEffect, useState } from "react";
import { apiUrl, throwTruncated, Query, request } from "./api";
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

/** Stays loading for as long as the query is null. */
export function useAnswer<T>(route: string, query: Query | null): Answer<T> {
	const url = query && apiUrl(route, query);
	const [attempt, setAttempt] = useState(0);
	const key = `${useContext(Generation)} ${attempt} ${url}`;
	const [settled, setSettled] = useState<{ key?: string; data?: T; error?: string }>({});

	useEffect(() => {
		if (!url) return undefined;
		const abort = new AbortController();
		pendingRequests.set(pendingRequests.get() + 1);
		request(url, abort.signal)
			.then((response) => response.json().catch(throwTruncated))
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
