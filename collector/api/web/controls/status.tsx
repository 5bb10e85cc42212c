// Shows the loading state, errors, warnings, and badges for loss.
import { ReactNode } from "react";
import { Loss } from "../core/answers";
import { count, counted, duration, percent } from "../core/format";
import { Answer } from "../core/use_answer";

interface AwaitProps<T> {
	answer: Answer<T>;
	children: (data: T) => ReactNode;
}

export function Failure({ message, retry }: { message: string; retry: () => void }): JSX.Element {
	return <p className="notice bad" role="alert">{message} <button onClick={retry}>Try again</button></p>;
}

/** The last answer stays, faded, until the next is there. */
export function Await<T>({ answer, children }: AwaitProps<T>): JSX.Element {
	if (answer.error) return <Failure message={answer.error} retry={answer.retry} />;
	return <div className="await" aria-busy={answer.loading}>
		{answer.data ? children(answer.data) : <p className="placeholder" role="status">Loading…</p>}
	</div>;
}

export function both<A, B>(a: Answer<A>, b: Answer<B>): Answer<[A, B]> {
	return {
		data: a.data && b.data && [a.data, b.data],
		error: a.error ?? b.error,
		loading: a.loading || b.loading,
		retry: () => [a, b].forEach((answer) => answer.retry()),
	};
}

export function Badge({ kind, title, children }: { kind: string; title?: string; children: ReactNode }): JSX.Element {
	return <span className={`badge ${kind}`} title={title}>{children}</span>;
}

export function isLossy(loss: Loss): boolean {
	return loss.share > 0 || loss.missing_chunks > 0;
}

const UNSAMPLED = "CPU time that no sample stands for: short tasks or set-user-id programs that the agent had no " +
	"rights to sample, counters that took turns on the PMU, or ticks that interrupted a BPF program.";

export function LossBadges({ loss }: { loss: Loss }): JSX.Element {
	const causes = `${count(loss.lost_events)} samples found a ring full, the hardware dropped ` +
		`${count(loss.lost_samples)}, and a full spool dropped ${count(loss.dropped_samples)}. ` +
		"Loss has a host and a time, but no process or stack, so other filters do not narrow it.";
	return <>
		{loss.share > 0 && <Badge kind="bad" title={causes}>{percent(loss.share)} lost</Badge>}
		{loss.unsampled_ns > 0 && <Badge kind="warn" title={UNSAMPLED}>{duration(loss.unsampled_ns)} unsampled</Badge>}
		{loss.missing_chunks > 0 && <Badge kind="bad" title="They have not arrived, and may still come.">
			{counted(loss.missing_chunks, "chunk")} missing
		</Badge>}
		{loss.throttles > 0 && <Badge kind="warn" title="The kernel paused the event, which fired too often.">
			{counted(loss.throttles, "throttle")}
		</Badge>}
	</>;
}

export function CutBadge({ samples, cut_stacks: cut = 0 }: { samples: number; cut_stacks?: number }): JSX.Element | null {
	const title = `${count(cut)} stacks end early, so the totals of their outer callers are too low.`;
	return cut ? <Badge kind="warn" title={title}>{percent(cut / samples)} of stacks cut</Badge> : null;
}

export function Warnings({ warnings = [] }: { warnings?: string[] }): JSX.Element {
	return <>{[...new Set(warnings)].map((text) => <p key={text} className="notice warn">{text}</p>)}</>;
}
