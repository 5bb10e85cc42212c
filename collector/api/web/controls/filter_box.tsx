// Conditions as chips, and an input that completes label names, their values and function names.
import { KeyboardEvent, ReactNode, useEffect, useId, useRef, useState } from "react";
import { Query } from "../core/api";
import { conditionsFrom, escapeRegExp, exactly, splitTyped } from "../core/matchers";
import { useAnswer } from "../core/use_answer";
import { Chip } from "./widgets";

export interface Filter {
	match: string[];
	/** Absent where only conditions on labels make sense. */
	focus?: string;
}

interface Props {
	label: string;
	placeholder: string;
	filter: Filter;
	/** Completions come from here, given the label that is being completed. */
	within: (label: string) => Query;
	/** The API's parameter: whether inlined functions are among the completions. */
	inline?: string;
	onChange: (filter: Filter) => void;
	/** The chips of filters that are set elsewhere. */
	children?: ReactNode;
}

interface Suggestion {
	text: string;
	hint: string;
	/** What it does: goes on typing, or changes the filter. */
	draft?: string;
	condition?: string;
	focus?: string;
}

interface SuggestionsProps extends Pick<Props, "within" | "inline"> {
	draft: string;
	withFunctions: boolean;
	active: boolean;
}

const MOST_SUGGESTIONS = 50;
const MOST_FETCHED = 20000;

function containing(values: string[], typed: string): string[] {
	const part = typed.trim().toLowerCase();
	const starts = (value: string): number => Number(value.toLowerCase().startsWith(part));
	return values.filter((value) => value.toLowerCase().includes(part))
		.sort((a, b) => starts(b) - starts(a)).slice(0, MOST_SUGGESTIONS);
}

function useSuggestions({ draft, within, inline = "", withFunctions, active }: SuggestionsProps): Suggestion[] {
	const typed = splitTyped(draft);
	const isWord = active && !typed && draft.trim() !== "";
	const valuesOf = (label: string, wanted: boolean): string[] => {
		const answer = useAnswer<{ values: string[] }>(`labels/${label}/values`,
			wanted ? { ...within(label), limit: MOST_FETCHED } : null);
		return answer.loading ? [] : answer.data?.values ?? [];
	};
	const labels = useAnswer<{ labels: string[] }>("labels", active ? within("") : null).data?.labels ?? [];
	const values = valuesOf(typed?.label ?? "", active && typed !== null);
	const [hosts, commands] = [valuesOf("host", isWord), valuesOf("comm", isWord)];
	const functions = useAnswer<{ rows: { symbol: string }[] }>("report",
		isWord && withFunctions ? { ...within(""), by: "symbol", inline, limit: MOST_FETCHED } : null).data?.rows ?? [];

	const conditions = (label: string, operator: string, found: string[]): Suggestion[] => found.map((value) => ({
		text: value,
		hint: label,
		condition: label + operator + JSON.stringify(operator.includes("~") ? escapeRegExp(value) : value),
	}));
	if (typed) return conditions(typed.label, typed.operator, containing(values, typed.value.replace(/^"|"$/g, "")));
	const names = containing(labels, draft).map((label) => ({ text: label, hint: "label", draft: `${label}=` }));
	return !isWord ? names : [
		...names,
		...conditions("host", "=", containing(hosts, draft).slice(0, 8)),
		...conditions("comm", "=", containing(commands, draft).slice(0, 8)),
		...containing(functions.map((row) => row.symbol), draft)
			.map((symbol) => ({ text: symbol, hint: "function", focus: exactly(symbol) })),
	];
}

export function FilterBox({ label, placeholder, filter, within, inline, onChange, children }: Props): JSX.Element {
	const id = useId();
	const input = useRef<HTMLInputElement>(null);
	const [draft, setDraft] = useState("");
	const [active, setActive] = useState(false);
	const [chosen, setChosen] = useState(-1);
	const withFunctions = filter.focus !== undefined;
	const suggestions = useSuggestions({ draft, within, inline, withFunctions, active });
	const expanded = active && suggestions.length > 0;
	useEffect(() => {
		document.getElementById(`${id}-${chosen}`)?.scrollIntoView({ block: "nearest" });
	}, [chosen]);

	function type(text: string, suggest = true): void {
		input.current?.focus();
		setDraft(text);
		setChosen(-1);
		setActive(suggest);
	}

	function add(conditions: string[], pattern = filter.focus): void {
		onChange({ match: [...new Set([...filter.match, ...conditions])], focus: pattern });
		type("", false);
	}

	function accept(suggestion: Suggestion): void {
		if (suggestion.draft) type(suggestion.draft);
		else add(suggestion.condition ? [suggestion.condition] : [], suggestion.focus);
	}

	function submit(): void {
		const exact = suggestions.find(({ text }) => text === draft.trim());
		const suggestion = expanded && (suggestions[chosen] ?? exact);
		if (suggestion) accept(suggestion);
		else if (!draft.trim()) setActive(false);
		else if (withFunctions && !splitTyped(draft)) add([], draft.trim());
		else add(conditionsFrom(draft));
	}

	function remove(condition: string): void {
		onChange({ ...filter, match: filter.match.filter((other) => other !== condition) });
	}

	function onKeyDown(key: KeyboardEvent): void {
		if (key.key === "ArrowDown" || key.key === "ArrowUp") {
			setActive(true);
			setChosen(Math.max(-1, Math.min(chosen + (key.key === "ArrowUp" ? -1 : 1), suggestions.length - 1)));
		} else if (key.key === "Enter") submit();
		else if (key.key === "Tab" && !key.shiftKey && expanded && draft) accept(suggestions[chosen] ?? suggestions[0]);
		else if (key.key === "Escape") setActive(false);
		else return;
		key.preventDefault();
	}

	const clearFocus = (): void => onChange({ ...filter, focus: "" });
	return <div className="filter-box">
		{filter.match.map((condition) => <Chip key={condition} text={condition}
			onRemove={() => remove(condition)} onEdit={() => { remove(condition); type(condition); }} />)}
		{filter.focus && <Chip text={`stack has ${filter.focus}`} onRemove={clearFocus}
			onEdit={() => { clearFocus(); type(filter.focus ?? ""); }} />}
		{children}
		<input ref={input} role="combobox" aria-label={label} aria-expanded={expanded} aria-controls={id}
			aria-autocomplete="list" aria-activedescendant={expanded && chosen >= 0 ? `${id}-${chosen}` : undefined}
			placeholder={placeholder} spellCheck={false} autoComplete="off" value={draft}
			onChange={(change) => type(change.target.value)} onKeyDown={onKeyDown}
			onFocus={() => setActive(true)} onClick={() => setActive(true)} onBlur={() => setActive(false)} />
		{expanded && <ul className="popup" role="listbox" id={id} tabIndex={-1} onMouseDown={(press) => press.preventDefault()}>
			{suggestions.map((suggestion, index) =>
				<li key={index} id={`${id}-${index}`} role="option" aria-selected={index === chosen}
					onClick={() => accept(suggestion)}>
					<span className="name">{suggestion.text}</span> <span className="muted">{suggestion.hint}</span>
				</li>)}
		</ul>}
	</div>;
}
