// The Compare view: a table of changes and a differential flame graph.
import { useMemo } from "react";
import { FilterBox } from "../controls/filter_box";
import { Await, both, Warnings } from "../controls/status";
import { Column, Table } from "../controls/table";
import { TimeBox } from "../controls/time_box";
import { Link, Menu } from "../controls/widgets";
import { DiffAnswer, DiffRow, TreeAnswer } from "../core/answers";
import { count, counted, percent, percentChange } from "../core/format";
import { baseChanges, baseQuery, before, framesQuery, pinned, Scope, selectionQuery } from "../core/scope";
import { Changes, go } from "../core/state";
import { DAY, formatSpan, HOUR, isoSpan, Span } from "../core/time";
import { useAnswer } from "../core/use_answer";
import { byChange } from "../flame/colors";
import { FlameGraph } from "../flame/flame_graph";
import { Merged, mergeTrees } from "../flame/merge";
import { findMatches, nameTest } from "../flame/search";
import { buildTree } from "../flame/tree";
import { FLAME_ROWS, FlameTools, FunctionLink, functionView, Pick, Pruned, Summary, treeQuery } from "./profile_parts";

const MOST_ROWS = 5000;

const COLUMNS: Column<DiffRow>[] = [
	{ key: "name", heading: "Function", className: "wide", value: (row) => row.symbol,
		cell: (row) => <FunctionLink symbol={row.symbol} dso={row.dso} /> },
	{ key: "base", heading: "Baseline", title: "Its own share of the baseline", className: "number",
		value: (row) => row.base_share, cell: (row) => percent(row.base_share) },
	{ key: "share", heading: "Selection", title: "Its own share of the selection", className: "number",
		value: (row) => row.share, cell: (row) => percent(row.share) },
	{ key: "change", heading: "Change", className: "number", value: (row) => row.change,
		cell: (row) => row.significant
			? <b className={row.change > 0 ? "grew" : "shrank"}>{percentChange(row.change)} {row.change > 0 ? "▲" : "▼"}</b>
			: <span className="muted" title="Within sampling noise">{percentChange(row.change)} ≈</span> },
];

function DiffTable({ scope }: { scope: Scope }): JSX.Element {
	const base = baseQuery(scope);
	const answer = useAnswer<DiffAnswer>("diff", {
		...selectionQuery(scope), base_from: base.from, base_to: base.to,
		base_match: ["{}", base.match].flat().map(String), by: "dso,symbol",
		...framesQuery(scope.state), limit: MOST_ROWS,
	});
	const rows = useMemo(() => {
		const test = nameTest(scope.state.search);
		return answer.data?.rows.filter((row) => (row.share || row.base_share) && test(row.symbol)) ?? [];
	}, [answer.data, scope.state.search]);
	return <Await answer={answer}>{(diff) => <>
		<Table label="Changes" rows={rows} columns={COLUMNS} sortKey="sort" />
		<p className="muted hint">
			{counted(diff.significant_count, "function")} changed by more than sampling noise.
			{diff.row_count > diff.rows.length && ` These are the first ${count(diff.rows.length)} of ${count(diff.row_count)}.`}
		</p>
	</>}</Await>;
}

function ChangeFigures({ tree, node }: { tree: Merged; node: number }): JSX.Element {
	const [share, base] = [tree.share[node], tree.baseShare[node]];
	const figure = (value: number): string => Number.isNaN(value) ? "too small to be loaded" : percent(value);
	return <>
		<div>Baseline {figure(base)} → selection {figure(share)}</div>
		{!Number.isNaN(share - base) &&
			<div>{percentChange(share - base)}{tree.isNoise(node) && ", within sampling noise"}</div>}
	</>;
}

function Difference({ scope, current, base }: { scope: Scope; current: TreeAnswer; base: TreeAnswer }): JSX.Element {
	const tree = useMemo(() => mergeTrees(buildTree(current), buildTree(base)), [current, base]);
	const color = useMemo(() => byChange(tree), [tree]);
	const matches = useMemo(() => findMatches(tree, scope.state.search), [tree, scope.state.search]);
	return <>
		<FlameTools scope={scope} frames={tree.frames} matches={matches}>
			<span className="legend muted">shrank <i className="change" /> grew</span>
		</FlameTools>
		<div className={scope.state.wide ? "split stacked" : "split"}>
			<DiffTable scope={scope} />
			<div>
				<FlameGraph label="Differential flame graph" tree={tree} color={color} matches={matches} zoomKey="zoom"
					mostRows={FLAME_ROWS} describe={(node) => <ChangeFigures tree={tree} node={node} />}
					onInspect={(frame) => go(functionView(frame.name, frame.dso))} />
				<p className="muted hint">A frame is as wide as the mean of its two shares. Grey is within sampling noise.</p>
				<Pruned answer={current.pruned.samples ? current : base} />
			</div>
		</div>
	</>;
}

function Baseline({ scope }: { scope: Scope }): JSX.Element {
	const selected = scope.pick ?? scope.range;
	const at = (span: Span): Changes => ({ ...pinned(scope), ...baseChanges(span) });
	const earlier = (by: number): Changes => at({ from: selected.from - by, to: selected.to - by });
	return <>
		<TimeBox label="Baseline time" text={formatSpan(scope.base, scope.calendar.utc)} calendar={scope.calendar}
			onChange={(span) => go(at(span))} />
		<Menu label="When">
			<Link to={at(selected)}>The same time</Link>
			<Link to={at(before(selected))}>Just before</Link>
			{scope.pick && <Link to={at(scope.range)}>The whole range</Link>}
			<Link to={earlier(HOUR)}>An hour earlier</Link>
			<Link to={earlier(DAY)}>A day earlier</Link>
			<Link to={earlier(7 * DAY)}>A week earlier</Link>
		</Menu>
		<FilterBox label="Baseline filter" placeholder="Another host or label value" filter={{ match: scope.state.versus }}
			within={() => isoSpan(scope.state.base_from ? scope.base : scope.range)}
			onChange={({ match }) => go({ versus: match })} />
	</>;
}

export function Compare({ scope }: { scope: Scope }): JSX.Element {
	const current = useAnswer<TreeAnswer>("tree", treeQuery(scope.state, selectionQuery(scope)));
	const base = useAnswer<TreeAnswer>("tree", treeQuery(scope.state, baseQuery(scope)));
	return <>
		<div className="row side">
			<h2 className="pick">Selection</h2>
			<Pick scope={scope} />
			{!scope.pick && <span>{formatSpan(scope.range, scope.calendar.utc)}</span>}
			<span className="grow">{scope.state.match.map((condition) => <code key={condition}>{condition} </code>)}</span>
			{current.data && <Summary scope={scope} answer={current.data} />}
		</div>
		<div className="row side">
			<h2 className="base">Baseline</h2>
			<Baseline scope={scope} />
			{base.data && <Summary scope={scope} answer={base.data} />}
		</div>
		<Await answer={both(current, base)}>{([here, there]) => <>
			<Warnings warnings={[...here.warnings ?? [], ...there.warnings ?? []]} />
			{here.samples && there.samples ? <Difference scope={scope} current={here} base={there} /> : <p className="placeholder">
				The {here.samples ? "baseline" : "selection"} has no samples. Drag over the timeline, or choose another time, host or label value.
			</p>}
		</>}</Await>
	</>;
}
