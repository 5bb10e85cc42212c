// Says in words and swatches what a thread did.
import { Shares, Thread, Waker } from "../core/answers";
import { duration, percent } from "../core/format";
import { Activity, largestFirst, lengthNs, sharesOf } from "./activity";
import { IDLE, isRunnable, MIXED, RUNNING, stateNamed, STATES } from "./states";

export function StateName({ state }: { state: string }): JSX.Element {
	const { color, striped } = stateNamed(state);
	const look = state === IDLE ? IDLE : `${color.slice(2)}${striped ? " striped" : ""}`;
	return <span className="state"><i className={look} />{state}</span>;
}

export function Legend(): JSX.Element {
	const waits = Object.keys(STATES).filter((state) => state !== RUNNING);
	const list = (states: string[]): JSX.Element[] => states.map((state) =>
		<span key={state} title={`Waiting ${stateNamed(state).phrase}`}><StateName state={state} /></span>);
	return <div className="row states" role="group" aria-label="Legend">
		<StateName state={RUNNING} />
		<span className="muted">Runnable</span>{list(waits.filter(isRunnable))}
		<span className="muted">Waiting</span>{list(waits.filter((state) => !isRunnable(state)))}
		<span title="Waiting for work"><StateName state={IDLE} /></span>
	</div>;
}

export function ThreadName({ thread: { comm, tid } }: { thread: Thread | Waker }): JSX.Element {
	return <><b className="name">{comm}</b>{tid !== null && <span className="muted"> {tid}</span>}</>;
}

export function InFunction({ activity }: { activity: Activity }): JSX.Element | null {
	return activity.span.function ? <> in <b className="name">{activity.span.function}</b></> : null;
}

export function ShareList({ shares, ofNs }: { shares: Shares; ofNs: number }): JSX.Element {
	return <div className="row shares">{largestFirst(shares).map(([state, ns]) =>
		<span key={state}><StateName state={state} /> {percent(ns / ofNs)}</span>)}
	</div>;
}

/** Follows a thread's name. */
export function Doing({ activity }: { activity: Activity }): JSX.Element {
	const { state, wait } = activity.span;
	const time = duration(lengthNs(activity));
	if (state === MIXED) return <>
		changed its state often in {time}{activity.span.function && ", mostly"}<InFunction activity={activity} />
		<ShareList shares={sharesOf(activity.span)} ofNs={activity.span.length_ns} />
	</>;
	if (state === RUNNING) return <>ran for <b>{time}</b><InFunction activity={activity} /></>;
	return <>
		{wait?.goes_on ? "had waited" : "waited"} <b>{time}</b> {stateNamed(state).phrase}<InFunction activity={activity} />
		{wait?.idle && ", and looks idle"}
	</>;
}
