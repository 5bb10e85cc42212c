// The Profile view: a table of functions and a flame graph.
import { useMemo } from "react";
import { Await, Warnings } from "../controls/status";
import { Column, Meter, Table } from "../controls/table";
import { Link } from "../controls/widgets";
import { Frame, TreeAnswer } from "../core/answers";
import { hasWaits, isLatency, isWallTime, OFF_CPU } from "../core/events";
import { count, percent } from "../core/format";
import { Scope, selectionQuery } from "../core/scope";
import { go } from "../core/state";
import { useAnswer } from "../core/use_answer";
import { byBinary, byWaiting } from "../flame/colors";
import { FlameGraph } from "../flame/flame_graph";
import { findMatches, nameTest } from "../flame/search";
import { buildTree, totalsIn, Tree } from "../flame/tree";
import { CallersCallees, NodeFigures } from "./callers_callees";
import { Lengths } from "./lengths";
import { FLAME_ROWS, FlameTools, FunctionLink, functionView, hasManaged, Pick, Pruned, Summary, treeQuery } from "./profile_parts";
import { AskForWaits, WaitTable } from "./waits";

function FunctionTable({ scope: { state, unit }, answer }: { scope: Scope; answer: TreeAnswer }): JSX.Element {
	const rows = useMemo(() => {
		const test = nameTest(state.search);
		return answer.frames.filter((frame) => !frame.key && test(frame.name)).sort((a, b) => b.total - a.total);
	}, [answer, state.search]);
	const share = (key: "self" | "total", heading: string, title: string): Column<Frame> => ({
		key, heading, title, className: `number ${key}`, value: (frame) => frame[key],
		cell: (frame) => <Meter unit={unit} part={frame[key]} whole={answer.period} />,
	});
	const columns: Column<Frame>[] = [
		{ key: "name", heading: "Function", className: "wide", value: (frame) => frame.name,
			cell: (frame) => <FunctionLink symbol={frame.name} dso={frame.dso} /> },
		share("self", "Self", "In the function itself"),
		share("total", "Total", "With its callees"),
	];
	return <div>
		<Table label="Functions" rows={rows} columns={columns} sortKey="sort" defaultSort="self"
			rowClass={(frame) => frame.name === state.function && frame.dso === state.dso ? "chosen" : ""} />
		{answer.frame_count > answer.frames.length &&
			<p className="muted hint">The largest {count(answer.frames.length)} of {count(answer.frame_count)} functions.</p>}
	</div>;
}

/** Under wall-time, how much of each node's total is waiting. */
function useWaiting(scope: Scope, tree: Tree): Float64Array | undefined {
	const wanted = isWallTime(scope.event);
	const { data, loading } = useAnswer<TreeAnswer>("tree", wanted ? treeQuery(scope.state, { ...selectionQuery(scope), event: OFF_CPU }) : null);
	return useMemo(() => data && !loading ? totalsIn(buildTree(data), tree) : undefined, [tree, data, loading]);
}

function WaitingFigures({ scope: { unit }, total, waiting }: { scope: Scope; total: number; waiting: number }): JSX.Element {
	const figure = (period: number): string => `${unit.amount(period)} (${percent(period / total)})`;
	return <div>Running {figure(total - waiting)} · waiting {figure(waiting)}</div>;
}

function Details({ scope, answer }: { scope: Scope; answer: TreeAnswer }): JSX.Element {
	const { state } = scope;
	const tree = useMemo(() => buildTree(answer), [answer]);
	const waiting = useWaiting(scope, tree);
	const color = useMemo(() => isWallTime(scope.event) ? byWaiting(tree, waiting) : byBinary(tree), [tree, waiting, scope.event]);
	const matches = useMemo(() => findMatches(tree, state.search), [tree, state.search]);
	return <>
		<FlameTools scope={scope} frames={answer.frames} matches={matches}>
			{isWallTime(scope.event) && <span className="legend muted">running <i className="waiting" /> waiting</span>}
		</FlameTools>
		<div className={state.wide ? "split stacked" : "split"}>
			<FunctionTable scope={scope} answer={answer} />
			{state.function ? <CallersCallees scope={scope} /> : <div>
				<FlameGraph label="Flame graph" tree={tree} color={color} matches={matches} zoomKey="zoom"
					mostRows={FLAME_ROWS} onInspect={(frame) => go(functionView(frame.name, frame.dso))}
					describe={(node) => <>
						<NodeFigures scope={scope} tree={tree} node={node} withSelf={!state.invert && !hasWaits(scope.event)} />
						{waiting && <WaitingFigures scope={scope} total={tree.total[node]} waiting={waiting[node]} />}
					</>} />
				<p className="muted hint">
					Click to zoom. Shift-click for callers and callees.
					{!isWallTime(scope.event) && ` The kernel is blue${hasManaged(answer.frames) ? ", and Python, Java and the like are green" : ""}.`}
				</p>
				<Pruned answer={answer} />
			</div>}
		</div>
	</>;
}

/** A gap in the heat map has no samples, and is just where one asks what was waiting. */
function NoSamples({ scope }: { scope: Scope }): JSX.Element {
	return <p className="placeholder">The selection has no samples. {!hasWaits(scope.event) && <AskForWaits scope={scope} primary />}</p>;
}

function Overview({ scope }: { scope: Scope }): JSX.Element | null {
	if (hasWaits(scope.event)) return <div className="overview"><WaitTable scope={scope} /><Lengths scope={scope} /></div>;
	return isLatency(scope.event) ? <div className="overview"><Lengths scope={scope} /></div> : null;
}

export function Profile({ scope }: { scope: Scope }): JSX.Element {
	const answer = useAnswer<TreeAnswer>("tree", treeQuery(scope.state, selectionQuery(scope)));
	return <Await answer={answer}>{(tree) => <>
		<header className="row">
			<h2>Profile</h2>
			<Pick scope={scope} />
			<span className="grow"><Summary scope={scope} answer={tree} /></span>
			{!hasWaits(scope.event) && tree.samples > 0 && <AskForWaits scope={scope} />}
			{scope.pick && <Link to={{ view: "compare", base_from: "", base_to: "", versus: [], zoom: "" }}>Compare with the whole range</Link>}
		</header>
		<Warnings warnings={tree.warnings} />
		{tree.samples ? <><Overview scope={scope} /><Details scope={scope} answer={tree} /></> : <NoSamples scope={scope} />}
	</>}</Await>;
}
