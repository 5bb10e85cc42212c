// The Profile view: a table of functions and a flame graph.
import { useMemo } from "react";
import { Await, Warnings } from "../controls/status";
import { Column, Meter, Table } from "../controls/table";
import { Link } from "../controls/widgets";
import { Frame, TreeAnswer } from "../core/answers";
import { count, isOffCpu } from "../core/format";
import { Scope, selectionQuery } from "../core/scope";
import { go } from "../core/state";
import { useAnswer } from "../core/use_answer";
import { byBinary } from "../flame/colors";
import { FlameGraph } from "../flame/flame_graph";
import { findMatches, nameTest } from "../flame/search";
import { buildTree } from "../flame/tree";
import { CallersCallees, NodeFigures } from "./callers_callees";
import { FLAME_ROWS, FlameTools, FunctionLink, functionView, hasManaged, Pick, Pruned, Summary, treeQuery } from "./profile_parts";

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

function Details({ scope, answer }: { scope: Scope; answer: TreeAnswer }): JSX.Element {
	const { state } = scope;
	const tree = useMemo(() => buildTree(answer), [answer]);
	const color = useMemo(() => byBinary(tree), [tree]);
	const matches = useMemo(() => findMatches(tree, state.search), [tree, state.search]);
	return <>
		<FlameTools state={state} frames={answer.frames} matches={matches} />
		<div className={state.wide ? "split stacked" : "split"}>
			<FunctionTable scope={scope} answer={answer} />
			{state.function ? <CallersCallees scope={scope} /> : <div>
				<FlameGraph label="Flame graph" tree={tree} color={color} matches={matches} zoomKey="zoom"
					mostRows={FLAME_ROWS} onInspect={(frame) => go(functionView(frame.name, frame.dso))}
					describe={(node) => <NodeFigures scope={scope} tree={tree} node={node} withSelf={!state.invert} />} />
				<p className="muted hint">
					Click to zoom. Shift-click for callers and callees.
					The kernel is blue{hasManaged(answer.frames) && ", and Python, Java and the like are green"}.
				</p>
				<Pruned answer={answer} />
			</div>}
		</div>
	</>;
}

export function Profile({ scope, events }: { scope: Scope; events: string[] }): JSX.Element {
	const answer = useAnswer<TreeAnswer>("tree", treeQuery(scope.state, selectionQuery(scope)));
	const offCpu = isOffCpu(scope.event) ? undefined : events.find(isOffCpu);
	return <Await answer={answer}>{(tree) => <>
		<header className="row">
			<h2>Profile</h2>
			<Pick scope={scope} />
			<span className="grow"><Summary scope={scope} answer={tree} /></span>
			{scope.pick && offCpu && <Link to={{ event: offCpu }}>What was waiting?</Link>}
			{scope.pick && <Link to={{ view: "compare", base_from: "", base_to: "", versus: [], zoom: "" }}>Compare with the whole range</Link>}
		</header>
		<Warnings warnings={tree.warnings} />
		{tree.samples ? <Details scope={scope} answer={tree} /> : <p className="placeholder">The selection has no samples.</p>}
	</>}</Await>;
}
