// Marks the bursts below the timeline. A click on one selects its time and hosts.
import { fetchJson } from "../core/api";
import { Burst, burstChanges, burstSpan, BurstWithHosts, hostConditions, orderText, targetText } from "../core/bursts";
import { Scope } from "../core/scope";
import { go } from "../core/state";
import { isoSpan, Span } from "../core/time";
import { useAnswer } from "../core/use_answer";

const MOST_ROWS = 4;
const ROW_PX = 18;
/** Of the timeline's width, so that a short burst can be clicked. */
const LEAST_SHARE = 0.006;

interface Bar {
	burst: Burst;
	left: number;
	right: number;
	row: number;
}

/** Each takes the first row that has room. Past the last row, they overlap. */
function layOut(bursts: Burst[], whole: Span): Bar[] {
	const share = (time: number): number => Math.max(0, Math.min((time - whole.from) / (whole.to - whole.from), 1));
	const rowEnds: number[] = [];
	return bursts.map((burst) => ({ burst, span: burstSpan(burst, whole.to) }))
		.filter(({ span }) => span.from < whole.to && span.to > whole.from)
		.sort((a, b) => a.span.from - b.span.from)
		.map(({ burst, span }) => {
			const left = Math.min(share(span.from), 1 - LEAST_SHARE);
			const right = Math.max(share(span.to), left + LEAST_SHARE);
			const free = rowEnds.findIndex((end) => end <= left);
			const row = free >= 0 ? free : Math.min(rowEnds.length, MOST_ROWS - 1);
			rowEnds[row] = Math.max(rowEnds[row] ?? 0, right);
			return { burst, left, right, row };
		});
}

function mayHaveRun({ counts }: Burst): boolean {
	return counts.waiting + counts.running + counts.done + counts.unreachable > 0;
}

function titleOf(burst: Burst): string {
	return [`Burst: ${orderText(burst)}`, targetText(burst), burst.ordered_by && `ordered by ${burst.ordered_by}`, burst.note]
		.filter(Boolean).join("\n");
}

export function BurstMarks({ scope, whole }: { scope: Scope; whole: Span }): JSX.Element | null {
	const answer = useAnswer<{ bursts: Burst[] }>("bursts", { ...isoSpan(whole), match: hostConditions(scope.state.match), limit: 500 });
	const bars = layOut((answer.data?.bursts ?? []).filter(mayHaveRun), whole);
	if (!bars.length) return null;

	/** If the burst cannot be read, the panel of bursts says why. */
	function choose(id: string): void {
		fetchJson<BurstWithHosts>(`bursts/${id}`, {}, new AbortController().signal)
			.then((burst) => go(burstChanges(scope, burst)), () => go({ burst: id }));
	}

	return <div className="burst-marks" style={{ height: ROW_PX * (1 + Math.max(...bars.map(({ row }) => row))) }}>
		{bars.map(({ burst, left, right, row }) =>
			<button key={burst.id} className={burst.seconds ? "" : "standing"} aria-pressed={burst.id === scope.state.burst}
				title={titleOf(burst)} aria-label={titleOf(burst)} onClick={() => choose(burst.id)}
				style={{ left: `${100 * left}%`, width: `${100 * (right - left)}%`, top: ROW_PX * row }}>
				{burst.note ?? orderText(burst)}
			</button>)}
	</div>;
}
