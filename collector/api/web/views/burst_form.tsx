// The form that orders a burst on the hosts in view.
import { FormEvent, useState } from "react";
import { collectorFlags, Command, shellWord } from "../controls/command";
import { Choice } from "../controls/widgets";
import { Refusal, send, token } from "../core/api";
import { Burst, isOnHosts, Order } from "../core/bursts";
import { OFF_CPU } from "../core/events";
import { count, counted, duration } from "../core/format";
import { anyHost, equals, splitSelector } from "../core/matchers";
import { Scope } from "../core/scope";
import { HostRow } from "./fleet";

const FREQUENCIES = [199, 499, 999, 1999, 4999];
const SECONDS = [2, 10, 30, 60, 300, 900];
/** The API's limit. */
const MOST_PATTERNS = 1000;

interface Target extends Pick<Order, "host" | "match"> {
	names: string[];
}

/** A burst is for whole hosts. Under a filter on samples, those that have such samples are in view. */
function targetOf({ state }: Scope, rows: HostRow[]): Target {
	const conditions = [...state.match.flatMap(splitSelector), ...state.pick_host ? [equals("host", state.pick_host)] : []];
	const live = rows.filter((row) => row.open_streams && (!state.pick_host || row.name === state.pick_host));
	if (conditions.every(isOnHosts) && !state.focus)
		return { host: ["*"], match: conditions.join(",") || null, names: live.map((row) => row.name) };
	const names = live.filter(({ timeline }) => timeline?.samples || timeline?.period).map((row) => row.name);
	// In a pattern, a * of a name would take other hosts too.
	return { host: names, match: names.some((one) => one.includes("*")) ? anyHost(names) : null, names };
}

function commandFor({ host, match, seconds, groups, note }: Order): string {
	const words = [
		...host.flatMap((pattern) => ["--host", pattern]), ...match ? ["--match", match] : [],
		...groups.flatMap(({ frequency }) => frequency ? ["-F", String(frequency)] : ["--trace-offcpu"]),
		"--for", `${seconds}s`, ...note ? ["--note", note] : [],
	];
	return `perfleet burst ${collectorFlags()} ${words.map(shellWord).join(" ")}`;
}

/** Says why ordering or cancelling has failed. If the page has no right to it, command does the same. */
export function ControlFailure({ error, command }: { error: Error; command: string }): JSX.Element {
	const isDenied = error instanceof Refusal && error.status === 403;
	if (isDenied && !token.get()) return <div className="notice warn" role="alert">
		This collector has no tokens, so it takes orders only from its own machine. Start it with <code>--tokens</code>
		and enter a token with the roles <code>read</code> and <code>control</code>, or run this on its machine:
		<Command text={command} />
	</div>;
	if (isDenied && error.message.includes("role control")) return <p className="notice warn" role="alert">
		This token may not order or cancel bursts. Press <i>Forget token</i>, and enter one that has the
		role <code>control</code> beside <code>read</code> in the collector's <code>--tokens</code> file.
	</p>;
	return <p className="notice bad" role="alert">{error.message}</p>;
}

interface Props {
	scope: Scope;
	/** Undefined while they load. */
	rows?: HostRow[];
	onOrdered: (burst: Burst) => void;
	onClose: () => void;
}

export function BurstForm({ scope, rows, onOrdered, onClose }: Props): JSX.Element {
	const [frequency, setFrequency] = useState("999");
	const [seconds, setSeconds] = useState("30");
	const [waits, setWaits] = useState(true);
	const [note, setNote] = useState("");
	const [sending, setSending] = useState(false);
	const [error, setError] = useState<Error | null>(null);

	const { names, ...target } = targetOf(scope, rows ?? []);
	const groups = [...frequency ? [{ frequency: Number(frequency) }] : [], ...waits ? [{ events: [OFF_CPU] }] : []];
	const order: Order = { ...target, seconds: Number(seconds), groups, note: note.trim() || null };
	const obstacle = !rows ? "Finding the hosts…" : !names.length ? "No host in view is recording now."
		: target.host.length > MOST_PATTERNS ? `${counted(names.length, "host")} are too many to name; filter by host or by labels alone.`
		: !groups.length ? "Choose a speed or off-CPU time." : "";

	function submit(form: FormEvent): void {
		form.preventDefault();
		setSending(true);
		setError(null);
		send<Burst>("POST", "bursts", order).then(onOrdered, setError).finally(() => setSending(false));
	}

	return <form className="panel" aria-label="Order a burst" aria-busy={sending} onSubmit={submit}>
		<div className="row">
			<h2>Burst</h2>
			<Choice label="Speed" value={frequency} onChange={setFrequency}
				options={[["", "as usual"], ...FREQUENCIES.map((hz): [string, string] => [String(hz), `${count(hz)} Hz`])]} />
			<label><input type="checkbox" checked={waits} onChange={(change) => setWaits(change.target.checked)} /> Off-CPU time</label>
			<Choice label="Length" value={seconds} onChange={setSeconds} options={SECONDS.map((one) => [String(one), duration(one * 1e9)])} />
			<input className="grow" aria-label="Note" placeholder="A note for others (optional)" maxLength={250} value={note}
				onChange={(change) => setNote(change.target.value)} />
			<button className="primary" disabled={Boolean(obstacle) || sending}>Start on {counted(names.length, "host")}</button>
			<button type="button" onClick={onClose}>Close</button>
		</div>
		<p className="hint muted">
			{obstacle || <>
				{names.slice(0, 8).map((one) => <span key={one} className="name badge">{one}</span>)}
				{names.length > 8 && `and ${count(names.length - 8)} more. `}
				The filters choose the hosts. Each keeps within its own CPU budget.
			</>}
		</p>
		{error && <ControlFailure error={error} command={commandFor(order)} />}
	</form>;
}
