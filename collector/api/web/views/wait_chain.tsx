// The chosen span of a thread in words, the chain of its wakers, and the stack of one of them.
import { useState } from "react";
import { Link } from "../controls/widgets";
import { StackFrame } from "../core/answers";
import { counted, duration } from "../core/format";
import { eventChanges, pickChanges, Scope } from "../core/scope";
import { formatSpan, SECOND, Span, widen } from "../core/time";
import { Activity, choosing, stackOf } from "../threads/activity";
import { Chain, Link as ChainLink } from "../threads/chain";
import { IDLE, isRunnable, MIXED, RUNNING, stateNamed } from "../threads/states";
import { Doing, InFunction, ThreadName } from "../threads/words";
import { showing } from "./waits";

interface Props {
	scope: Scope;
	chain: Chain;
	/** The index of the link whose stack is shown. */
	current: number;
}

const LONGEST_QUOTA_PERIOD = SECOND;
const A_FEW_SAMPLES_MS = 100;

function Frames({ frames, label }: { frames: StackFrame[]; label: string }): JSX.Element {
	return <ol className="stack" aria-label={label}>{frames.map((frame, index) =>
		<li key={index} title={`${frame.name}\n${frame.dso ?? ""}`}>
			<span className="name">{frame.name}</span> <span className="muted">{frame.dso}</span>
		</li>)}
	</ol>;
}

/** The program's own function comes first, with its callers. What it called is folded away. */
function Stack({ activity }: { activity: Activity }): JSX.Element {
	const frames = stackOf(activity);
	if (!frames.length) return <p className="muted">No sample has its stack.</p>;
	const own = Math.max(0, frames.findIndex((frame) => !frame.kernel && frame.name === activity.span.function));
	return <>
		<Frames label="Stack" frames={frames.slice(own)} />
		{own > 0 && <details className="callees">
			<summary>It called <span className="name">{frames[own - 1].name}</span>: {counted(own, "frame")}</summary>
			<Frames label="Callees" frames={frames.slice(0, own).reverse()} />
		</details>}
	</>;
}

function Sentence({ link: { activity, mostly } }: { link: ChainLink }): JSX.Element {
	if (!mostly) return <Doing activity={activity} />;
	const { state, ns, ofNs } = mostly;
	const time = <><b>{duration(ns)}</b> of those {duration(ofNs)}</>;
	return <>
		{state === RUNNING ? <>ran for {time}</> : state === IDLE ? <>was idle for {time}</> : <>waited {time} {stateNamed(state).phrase}</>}
		<InFunction activity={activity} />
	</>;
}

/** While a cgroup is throttled, none of its threads run. They used up the quota before. */
function CpuLink({ scope, state, host, during }: { scope: Scope; state: string; host: string; during: Span }): JSX.Element {
	const span = widen({ from: during.from - (state === "throttled" ? LONGEST_QUOTA_PERIOD : 0), to: during.to }, A_FEW_SAMPLES_MS);
	return <Link to={{ ...pickChanges(scope, span, host), ...eventChanges(scope.state, ""), match: [], focus: "", view: "" }}>
		What used the CPU?
	</Link>;
}

/** Says why the chain ends, or where to go on. */
function End({ scope, chain: { links, end } }: Omit<Props, "current">): JSX.Element | null {
	const { activity, mostly } = links[links.length - 1];
	const { waker, span, lane } = activity;
	const state = mostly?.state ?? span.state;
	if (state === RUNNING || isRunnable(state))
		return <CpuLink scope={scope} state={state} host={lane.thread.host} during={mostly ? links[links.length - 2].activity : activity} />;
	if (mostly) return span.wait ? <Link to={{ ...showing(scope, activity), ...choosing(activity) }}>Show the longest of these waits</Link> : null;
	if (state === MIXED || !span.wait) return <Link to={pickChanges(scope, widen(activity, 1), scope.state.pick_host)}>Zoom in</Link>;
	if (span.wait.goes_on) return <span className="muted">The wait had not ended when the data stops.</span>;
	if (!waker) return <span className="muted">The recording does not say who woke it.</span>;
	return <>
		<span className="muted">Woken by </span><ThreadName thread={waker} />
		{end === "unrecorded" && <span className="muted">, of which that time has no record.</span>}
		{end === "long" && <>. <Link to={choosing(activity)}>Go on from here</Link></>}
	</>;
}

/** Threads that queue for a lock wake each other in turn. Such a link tells nothing new. */
function repeats(links: ChainLink[], index: number): boolean {
	const [before, { activity, mostly }] = [links[index - 1]?.activity, links[index]];
	return !mostly && before?.span.state === activity.span.state && before.span.function === activity.span.function;
}

export function WaitChain({ scope, chain, current }: Props): JSX.Element {
	const [unfolded, setUnfolded] = useState(false);
	const { links } = chain;
	if (!links.length) return <p className="placeholder">Nothing is known of that thread at that time.</p>;
	const isFolded = (index: number): boolean => !unfolded && index < links.length - 1 && index !== current && repeats(links, index);
	const { activity } = links[current];
	const [{ activity: first }, view] = [links[0], scope.pick ?? scope.range];
	const isCut = first.span.wait && (first.from < view.from || first.to > view.to);
	const zoom = showing(scope, first);

	function item(link: ChainLink, index: number): JSX.Element | null {
		if (!isFolded(index)) return <li key={index}>
			<Link to={{ ...!scope.state.thread && choosing(links[0].activity), link: index ? String(index) : "" }} current={index === current}>
				{index > 0 && <span className="muted">Woken by </span>}
				<ThreadName thread={link.activity.lane.thread} />{index > 0 && ", which"} <Sentence link={link} />
			</Link>
		</li>;
		if (isFolded(index - 1)) return null;
		const folded = links.findIndex((_, other) => other > index && !isFolded(other)) - index;
		return <li key={index}><button onClick={() => setUnfolded(true)}>
			Behind {counted(folded, "more thread")} that waited in the same place
		</button></li>;
	}

	return <>
		<ol className="chain" aria-label="Chain of wakers">
			{links.map(item)}
			<li className="end"><End scope={scope} chain={chain} /></li>
		</ol>
		{isCut && zoom.pick_from && <p className="hint"><Link to={{ ...zoom, ...choosing(first) }}>Show the whole wait</Link></p>}
		<h3>
			Stack of <span className="name">{activity.lane.thread.comm}</span>{" "}
			<span className="muted">on {activity.lane.thread.host}, {formatSpan(widen(activity, 1), scope.calendar.utc, false)}</span>
		</h3>
		<Stack activity={activity} />
	</>;
}
