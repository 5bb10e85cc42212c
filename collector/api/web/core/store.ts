// Observable values outside React, and access to the browser's storage.
import { useSyncExternalStore } from "react";

/** A value outside of React that components can follow. */
export class Store<T> {
	private readonly listeners = new Set<() => void>();

	constructor(private value: T) {}

	readonly get = (): T => this.value;

	set(value: T): void {
		this.value = value;
		this.listeners.forEach((listener) => listener());
	}

	readonly subscribe = (listener: () => void): (() => void) => {
		this.listeners.add(listener);
		return () => this.listeners.delete(listener);
	};
}

export function useStore<T>(store: Store<T>): T {
	return useSyncExternalStore(store.subscribe, store.get);
}

type Storage = "localStorage" | "sessionStorage";

// A browser that blocks cookies throws on any use of storage. The page then stores nothing.
export function readStored(storage: Storage, key: string): string | null {
	try {
		return window[storage].getItem(`perfleet.${key}`);
	} catch {
		return null;
	}
}

export function writeStored(storage: Storage, key: string, value: string | null): void {
	try {
		if (value === null) window[storage].removeItem(`perfleet.${key}`);
		else window[storage].setItem(`perfleet.${key}`, value);
	} catch {
		// See above.
	}
}
