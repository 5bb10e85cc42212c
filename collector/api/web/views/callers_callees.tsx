// One function's callers and callees, each as a list and as a flame graph.
import { useMemo } from "react";
import { Await } from "../controls/status";
import { Meter } from "../controls/table";
import { TreeAnswer } from "../core/answers";
import { hasWaits } from "../core/events";
import { counted, percent } from "../core/format";
import { exactly } from "../core/matchers";
import { framesQuery, Scope, selectionQuery } from "../core/scope";
import { go } from "../core/state";
import { useAnswer } from "../core/use_answer";
import { byBinary } from "../flame/colors";
import { FlameGraph } from "../flame/flame_graph";
import { findMatches } from "../flame/search";
import { buildTree, childrenOf, frameOf, nameOf, ROOT, Tree } from "../flame/tree";
import { FunctionLink, functionView } from "./profile_parts";
import { SourceLines } from "./source_lines";

type Direction = "callers" | "callees";

const MOST_NODES = 20_000;
const MOST_LISTED = 200;

export function NodeFigures({ scope: { unit, event }, tree, node, withSelf }: { scope: Scope; tree: Tree; node: number; withSelf: boolean }): JSX.Element {
	const figure = (period: number): string => `${percent(period / tree.total[ROOT])} · ${unit.amount(period)}`;
	return <>
		<div>Total {figure(tree.total[node])}{!hasWaits(event) && ` · ${counted(tree.samples[node], "sample")}`}</div>
		{withSelf && <div>Self {figure(tree.own[node])}</div>}
	</>;
}

function CallGraph({ scope, direction, answer }: { scope: Scope; direction: Direction; answer: TreeAnswer }): JSX.Element {
	const tree = useMemo(() => buildTree(answer), [answer]);
	const color = useMemo(() => byBinary(tree), [tree]);
	const matches = useMemo(() => findMatches(tree, scope.state.search), [tree, scope.state.search]);
	if (tree.size === 1) return <p className="placeholder">The function is not in the selection.</p>;

	const starts = childrenOf(tree, ROOT);
	const nearest = starts.flatMap((start) => childrenOf(tree, start)).sort((a, b) => tree.total[b] - tree.total[a]);
	const own = starts.reduce((total, start) => total + tree.own[start], 0);
	const row = (key: number, title: JSX.Element, period: number): JSX.Element => <tr key={key}>
		<td className="wide">{title}</td>
		<td className="number"><Meter unit={scope.unit} part={period} whole={tree.total[ROOT]} /></td>
	</tr>;

	return <>
		<div className="table short"><table aria-label={direction}><tbody>
			{nearest.slice(0, MOST_LISTED).map((node) => row(node, frameOf(tree, node)
				? <FunctionLink symbol={nameOf(tree, node)} dso={frameOf(tree, node)?.dso} />
				: <span className="muted">{nameOf(tree, node)}</span>, tree.total[node]))}
			{own > 0 && row(ROOT, <span className="muted">{direction === "callers" ? "(no caller)" : "(itself)"}</span>, own)}
		</tbody></table></div>
		<FlameGraph label={`Flame graph of ${direction}`} tree={tree} color={color} matches={matches}
			zoomKey={`${direction}_zoom`} mostRows={20} onInspect={(frame) => go(functionView(frame.name, frame.dso))}
			describe={(node) => <NodeFigures scope={scope} tree={tree} node={node} withSelf={direction === "callees" && !hasWaits(scope.event)} />} />
	</>;
}

function Side({ scope, direction }: { scope: Scope; direction: Direction }): JSX.Element {
	const answer = useAnswer<TreeAnswer>("tree", {
		...selectionQuery(scope), by: "none", direction, limit: MOST_NODES,
		root: scope.state.function, root_dso: scope.state.dso, ...framesQuery(scope.state),
	});
	return <div>
		<h3>{direction === "callers" ? "Callers" : "Callees"}</h3>
		<Await answer={answer}>{(tree) => <CallGraph scope={scope} direction={direction} answer={tree} />}</Await>
	</div>;
}

export function CallersCallees({ scope }: { scope: Scope }): JSX.Element {
	const { function: symbol, dso } = scope.state;
	return <div className="callers-callees">
		<div className="row">
			<span className="grow"><b className="name">{symbol}</b> <span className="muted">{dso}</span></span>
			<button title="Keep only samples with this function in their stack, also in the timeline and the heat map"
				onClick={() => go({ focus: exactly(symbol) })}>Filter by it</button>
			<button onClick={() => go(functionView(""))}>Close</button>
		</div>
		<Side scope={scope} direction="callers" />
		<Side scope={scope} direction="callees" />
		<SourceLines scope={scope} />
	</div>;
}
