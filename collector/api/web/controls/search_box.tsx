// The input that searches function names.
import { useEffect, useRef, useState } from "react";
import { go, useUrlState } from "../core/state";

const PAUSE_MS = 120;

/** "/" leads here from anywhere. A search is one step of the history, however many letters it has. */
export function SearchBox(): JSX.Element {
	const { search } = useUrlState();
	const [draft, setDraft] = useState<string | null>(null);
	const input = useRef<HTMLInputElement>(null);

	useEffect(() => {
		if (draft === null) return undefined;
		const timer = setTimeout(() => {
			go({ search: draft }, Boolean(search && draft));
			setDraft((latest) => latest === draft ? null : latest);
		}, PAUSE_MS);
		return () => clearTimeout(timer);
	}, [draft]);

	useEffect(() => {
		function onKeyDown(key: KeyboardEvent): void {
			if (key.key !== "/" || key.target instanceof HTMLInputElement) return;
			key.preventDefault();
			input.current?.select();
			input.current?.focus();
		}
		addEventListener("keydown", onKeyDown);
		return () => removeEventListener("keydown", onKeyDown);
	}, []);

	return <input ref={input} type="search" aria-label="Search functions" placeholder="Search functions  ( / )"
		spellCheck={false} value={draft ?? search} onChange={(change) => setDraft(change.target.value)} />;
}
