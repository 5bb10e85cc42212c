// Lists the source lines of one function, with their samples.
import { Failure } from "../controls/status";
import { Meter } from "../controls/table";
import { exactly } from "../core/matchers";
import { framesQuery, Scope, selectionQuery } from "../core/scope";
import { useAnswer } from "../core/use_answer";

interface Line {
	dso: string;
	symbol: string;
	srcline: string;
	total: number;
}

const MOST_LISTED = 200;

/** Where in the chosen function the samples fall, with its callees. Nothing for native code without debug information. */
export function SourceLines({ scope }: { scope: Scope }): JSX.Element | null {
	const { function: symbol, dso, focus: pattern } = scope.state;
	// A query takes one focus. Without the function's own, the answer is merely longer.
	const answer = useAnswer<{ rows: Line[] }>("report", {
		...selectionQuery(scope), ...framesQuery(scope.state),
		focus: pattern || exactly(symbol), by: "dso,symbol,srcline", limit: 0,
	});
	if (answer.error) return <div className="lines"><Failure message={`Source lines: ${answer.error}`} retry={answer.retry} /></div>;

	const lines = (answer.data?.rows ?? []).filter((line) => line.symbol === symbol && (!dso || line.dso === dso))
		.sort((a, b) => b.total - a.total);
	if (lines.every((line) => line.srcline === "[unknown]")) return null;
	const whole = lines.reduce((total, line) => total + line.total, 0);
	return <div className="lines await" aria-busy={answer.loading}>
		<h3>Source lines, with their callees</h3>
		<div className="table short"><table aria-label="Source lines"><tbody>
			{lines.slice(0, MOST_LISTED).map((line, index) => <tr key={index}>
				<td className="wide" title={line.srcline}>
					<span className="name">{line.srcline.replace(/^.*\//, "")}</span>{" "}
					<span className="muted">{line.srcline.replace(/[^/]*$/, "")}</span>
				</td>
				<td className="number"><Meter unit={scope.unit} part={line.total} whole={whole} /></td>
			</tr>)}
		</tbody></table></div>
	</div>;
}
