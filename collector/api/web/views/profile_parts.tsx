// The components that the profile and the comparison share.
import { ReactNode } from "react";
import { SearchBox } from "../controls/search_box";
import { CutBadge, LossBadges } from "../controls/status";
import { Chip, Choice, Link, Toggle } from "../controls/widgets";
import { Frame, TreeAnswer } from "../core/answers";
import { Query } from "../core/api";
import { hasWaits, isKeyOfWaits } from "../core/events";
import { counted, duration, percent } from "../core/format";
import { isPodLabel, sampleKeys } from "../core/keys";
import { framesQuery, Scope, showRange } from "../core/scope";
import { Changes, go, NO_PICK, State } from "../core/state";
import { formatSpan, isoSpan } from "../core/time";
import { useAnswer } from "../core/use_answer";
import { Matches } from "../flame/search";

const MOST_NODES = 100_000;
export const FLAME_ROWS = 32;

/** The default key comes first, and the page's address leaves it out. */
function useGroups({ event, fields, range, state }: Scope): [string, string][] {
	// Without the filters, with which the collector would read samples.
	const labels = useAnswer<{ labels: string[] }>("labels", isoSpan(range)).data?.labels ?? [];
	const named = [...fields, ...new Set([...labels, state.by].filter(isPodLabel))];
	const fits = (key: string): boolean => key !== "comm" && (hasWaits(event) || !isKeyOfWaits(key) || key === state.by);
	const keys = sampleKeys.filter(([key, title]) => title && fits(key));
	return [["", "command"], ...keys, ...named.map((key): [string, string] => [key, key]), ["none", "nothing"]];
}

export function treeQuery(state: State, selection: Query): Query {
	return { ...selection, by: state.by, ...framesQuery(state), direction: state.invert && "callers", limit: MOST_NODES };
}

export function functionView(symbol: string, dso = ""): Changes {
	return { view: "", function: symbol, dso, callers_zoom: "", callees_zoom: "" };
}

export function FunctionLink({ symbol, dso }: { symbol: string; dso?: string }): JSX.Element {
	return <>
		<Link className="name" to={functionView(symbol, dso)} title={`${symbol}\n${dso}\nShow callers and callees`}>{symbol}</Link>
		{" "}<span className="muted">{dso}</span>
	</>;
}

export function Pick({ scope: { pick, state, calendar }, zoomable = true }: { scope: Scope; zoomable?: boolean }): JSX.Element | null {
	if (!pick && !state.pick_host) return null;
	const time = pick && `${formatSpan(pick, calendar.utc, false)} (${duration((pick.to - pick.from) * 1e6)})`;
	return <>
		<Chip text={[state.pick_host, time].filter(Boolean).join(", ")} onRemove={() => go(NO_PICK)} />
		{zoomable && pick && pick.to - pick.from > 1000 && <button onClick={() => showRange(pick)}>Zoom in</button>}
	</>;
}

export function Summary({ scope, answer }: { scope: Scope; answer: TreeAnswer }): JSX.Element {
	return <span className="summary">
		<b>{scope.unit.amount(answer.period)}</b> {scope.state.weight && `${scope.state.weight} of `}{answer.event}
		{!hasWaits(answer.event ?? "") && ` in ${counted(answer.samples, "sample")}`}{" "}
		<LossBadges loss={answer.loss} /><CutBadge {...answer} />
	</span>;
}

export function hasManaged(frames: Frame[]): boolean {
	return frames.some((frame) => frame.language);
}

interface FlameToolsProps {
	scope: Scope;
	frames: Frame[];
	matches: Matches | null;
	children?: ReactNode;
}

export function FlameTools({ scope, frames, matches, children }: FlameToolsProps): JSX.Element {
	const { state } = scope;
	const groups = useGroups(scope);
	return <div className="row tools">
		<SearchBox />
		<span className="grow" role="status">{matches && `${percent(matches.share)} match`}</span>
		{children}
		{state.zoom && <button onClick={() => go({ zoom: "" })}>Reset zoom</button>}
		<Choice label="Group by" value={state.by} options={groups} onChange={(by) => go({ by, zoom: "" })} />
		<Toggle parameter="wide" title="Give the flame graph the whole width, with the table below it">Wide</Toggle>
		<Toggle parameter="inline" title="Show inlined functions as frames, where there is debug information">Inlined</Toggle>
		{(state.interpreter || hasManaged(frames)) && <Toggle parameter="interpreter" value="0"
			title="Count the time of the interpreter's own functions for the program's functions that call them">
			Hide interpreter
		</Toggle>}
		<Toggle parameter="invert" title="Start from the functions that were running, with their callers below">Invert</Toggle>
	</div>;
}

export function Pruned({ answer }: { answer: TreeAnswer }): JSX.Element | null {
	return answer.pruned.samples ? <p className="muted hint">
		{percent(answer.pruned.period / answer.period)} ends in calls too small to be loaded. Filter to see them.
	</p> : null;
}
