// How long the selection's waits or calls are, and the filter that keeps some lengths.
import { useState } from "react";
import { Bounds, Histogram } from "../charts/histogram";
import { Await } from "../controls/status";
import { Chip } from "../controls/widgets";
import { HistogramAnswer } from "../core/answers";
import { hasWaits, OFF_CPU } from "../core/events";
import { counted, duration } from "../core/format";
import { isBrief, Scope, selectionQuery } from "../core/scope";
import { go, NO_LENGTHS, State } from "../core/state";
import { useAnswer } from "../core/use_answer";

const NS_IN: Record<string, number | undefined> = { "": 1, ns: 1, us: 1e3, ms: 1e6, s: 1e9, m: 6e10, h: 36e11 };

/** NaN for the rarer forms that the API takes, such as 1m30s. */
function periodOf(text: string): number {
	const [, figure, unit] = /^([\d.]+)([a-z]{0,2})$/.exec(text) ?? [];
	return Number(figure) * (NS_IN[unit] ?? NaN);
}

function boundsOf({ min_period: least, max_period: most }: State): Bounds | null {
	return least || most ? { min_period: least ? periodOf(least) : 0, max_period: most ? periodOf(most) : Infinity } : null;
}

export function LengthChip({ scope: { state, unit } }: { scope: Scope }): JSX.Element | null {
	const [least, most] = [state.min_period, state.max_period].map((text) => Number.isNaN(periodOf(text)) ? text : unit.amount(periodOf(text)));
	if (!least && !most) return null;
	const bounds = least && most ? `${least} to ${most}` : least ? `${least} or more` : `below ${most}`;
	return <Chip text={`${unit.amount === duration ? "length" : "period"} ${bounds}`} onRemove={() => go(NO_LENGTHS)} />;
}

export function Lengths({ scope }: { scope: Scope }): JSX.Element {
	const [asked, setAsked] = useState(false);
	const wanted = asked || isBrief(scope);
	const [eventName, noun] = hasWaits(scope.event) ? [OFF_CPU, "wait"] : [scope.event, "call"];
	// Without the bounds, so that the other lengths stay there to be chosen.
	const answer = useAnswer<HistogramAnswer>("histogram",
		wanted ? { ...selectionQuery(scope), event: eventName, weight: "", min_period: "", max_period: "" } : null);
	if (!wanted) return <div><button onClick={() => setAsked(true)}>Show how long the {noun}s are</button></div>;

	return <Await answer={answer}>{({ buckets, count, quantiles, max }) => quantiles && <>
		<h3>Lengths of {counted(count, noun)} <span className="muted">Click or drag to filter.</span></h3>
		<Histogram buckets={buckets} noun={noun} chosen={boundsOf(scope.state)} onChoose={({ min_period: least, max_period: most }) =>
			go({ min_period: least ? String(least) : "", max_period: most < 2 ** 63 ? String(most) : "" })} />
		<p className="muted hint">Median {duration(quantiles.p50)}, 99% within {duration(quantiles.p99)}, longest {duration(max ?? 0)}</p>
	</>}</Await>;
}
