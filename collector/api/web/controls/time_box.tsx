// The controls that set a time range.
import { FormEvent, useEffect, useState } from "react";
import { Calendar, parseSpan, TypedSpan } from "../core/parse_time";
import { showRange, Times } from "../core/scope";
import { go, NO_PICK, State } from "../core/state";
import { around, formatSpan, isoSpan, Span } from "../core/time";
import { Link, Menu, Toggle } from "./widgets";

interface Props {
	label: string;
	text: string;
	calendar: Calendar;
	onChange: (span: TypedSpan) => void;
}

const EXAMPLES = "14:05, 14:00 to 14:10, 2026-01-31 14:05, or 15m";

export function TimeBox({ label, text, calendar, onChange }: Props): JSX.Element {
	const [draft, setDraft] = useState<string | null>(null);
	const [refused, setRefused] = useState(false);
	function reset(): void {
		setDraft(null);
		setRefused(false);
	}
	useEffect(reset, [text]);

	function submit(form: FormEvent): void {
		form.preventDefault();
		const span = parseSpan(draft ?? text, calendar);
		if (!span) return setRefused(true);
		reset();
		return onChange(span);
	}

	return <form className="time-box" onSubmit={submit}>
		<input aria-label={label} title={`Type a time: ${EXAMPLES}`} placeholder={EXAMPLES} spellCheck={false}
			value={draft ?? text} aria-invalid={refused} size={Math.max(text.length, 30)}
			onFocus={(focusing) => focusing.target.select()} onBlur={reset}
			onKeyDown={(key) => key.key === "Escape" && reset()}
			onChange={(change) => { setDraft(change.target.value); setRefused(false); }} />
		{refused && <p className="popup bad" role="alert">Not a time, or it ends before it starts. Try {EXAMPLES}.</p>}
	</form>;
}

const PRESETS = [["5m", "5 minutes"], ["15m", "15 minutes"], ["1h", "hour"], ["6h", "6 hours"],
	["24h", "24 hours"], ["7d", "7 days"]];

export function RangeControls({ state, times }: { state: State; times: Times }): JSX.Element {
	const { range, calendar } = times;
	const width = range.to - range.from;
	const shifted = (by: number): Span => ({ from: range.from + by, to: range.to + by });
	const relative = !state.to && /^now-(.+)/.exec(state.from);
	const zone = new Intl.DateTimeFormat("en-US", { timeZoneName: "short" }).formatToParts(range.from)
		.find((part) => part.type === "timeZoneName")?.value;

	return <div className="row tight">
		<TimeBox label="Time range" calendar={calendar}
			text={relative ? `last ${relative[1]}` : formatSpan(range, calendar.utc)}
			onChange={(span) => span.relative ? go({ from: span.relative, to: "", ...NO_PICK }) : showRange(span)} />
		<Menu label="Range">
			<Link to={{ from: "", to: "", ...NO_PICK }}>Latest samples</Link>
			{PRESETS.map(([length, text]) =>
				<Link key={length} to={{ from: `now-${length}`, to: "", ...NO_PICK }}>Last {text}</Link>)}
			<Link to={{ ...isoSpan(times.stored), ...NO_PICK }}>Everything stored</Link>
		</Menu>
		<button title="Earlier" aria-label="Earlier" onClick={() => showRange(shifted(-Math.ceil(width / 2)))}>‹</button>
		<button title="Zoom out" aria-label="Zoom out"
			onClick={() => showRange(around(range.from + width / 2, 3 * width))}>−</button>
		<button title="Later" aria-label="Later" onClick={() => showRange(shifted(Math.ceil(width / 2)))}>›</button>
		<button title="Switch between local time and UTC" onClick={() => go({ tz: calendar.utc ? "" : "utc" })}>
			{calendar.utc ? "UTC" : zone === "UTC" ? "Local" : zone}
		</button>
		{!state.to && <Toggle parameter="live" title="Refresh every 10 seconds">Live</Toggle>}
	</div>;
}
