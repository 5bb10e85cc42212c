// Lists the bursts that run now and the standing rules, and shows the chosen burst's hosts.
import { ReactNode, useEffect, useRef, useState } from "react";
import { collectorFlags } from "../controls/command";
import { Badge } from "../controls/status";
import { Column, Table } from "../controls/table";
import { Link } from "../controls/widgets";
import { send } from "../core/api";
import {
	Burst, burstChanges, BurstHost, BurstWithHosts, groupsText, HOST_STATES, hostConditions, HostState, isUnderWay,
	orderText, targetText, usePolled,
} from "../core/bursts";
import { count } from "../core/format";
import { Scope } from "../core/scope";
import { go } from "../core/state";
import { formatClock, SECOND } from "../core/time";
import { ControlFailure } from "./burst_form";

const STATES = Object.keys(HOST_STATES) as HostState[];
const FEW = 3;

interface Props {
	scope: Scope;
	/** Grows whenever this page orders or cancels. */
	version: number;
	onChange: () => void;
}

const COLUMNS: Column<BurstHost>[] = [
	{ key: "name", heading: "Host", value: (row) => row.host, cell: (row) => <span className="name">{row.host}</span> },
	{ key: "state", heading: "State", value: (row) => -STATES.indexOf(row.state) + (row.reason ? 0.5 : 0),
		cell: ({ state }) => <Badge kind={HOST_STATES[state]}>{state}</Badge> },
	{ key: "records", heading: "Records", value: (row) => groupsText(row.groups ?? []), cell: (row) => groupsText(row.groups ?? []) },
	{ key: "reason", heading: "Reason", className: "wrap reason", value: (row) => row.reason ?? "", cell: (row) => row.reason },
];

function Line({ burst, scope, onChange, children }: { burst: Burst; children: ReactNode } & Omit<Props, "version">): JSX.Element {
	const [error, setError] = useState<Error | null>(null);
	const clock = (time: string): string => formatClock(Date.parse(time), scope.calendar.utc, SECOND);
	const [by, cancelledBy] = [burst.ordered_by ?? burst.ordered_from, burst.cancelled_by ?? burst.cancelled_from];
	return <>
		<div className="row burst">
			<h2>{burst.seconds ? "Burst" : "Standing rule"}</h2>
			<span>{STATES.map((state) => burst.counts[state] > 0 &&
				<Badge key={state} kind={HOST_STATES[state]}>{count(burst.counts[state])} {state}</Badge>)}</span>
			<span className="grow">
				{burst.seconds ? orderText(burst) : groupsText(burst.groups)}
				{targetText(burst) && <> on <span className="name">{targetText(burst)}</span></>}
				<span className="muted">
					{burst.end && ` · ${clock(burst.start)} to ${clock(burst.end)}`}
					{by && <> · ordered by <bdi>{by}</bdi></>}
					{burst.cancelled_at && <> · cancelled{cancelledBy && <> by <bdi>{cancelledBy}</bdi></>}</>}
				</span>
				{burst.note && <> · <q>{burst.note}</q></>}
			</span>
			{burst.state === "running" && !burst.cancelled_at &&
				<button onClick={() => send("DELETE", `bursts/${burst.id}`).then(onChange, setError)}>Cancel</button>}
			{children}
		</div>
		{error && <ControlFailure error={error} command={`perfleet cancel ${collectorFlags()} ${burst.id}`} />}
	</>;
}

function Chosen({ scope, version, onChange, refresh }: Props & { refresh: () => void }): JSX.Element {
	const route = `bursts/${encodeURIComponent(scope.state.burst)}`;
	const { data: burst, error } = usePolled<BurstWithHosts>(route, {}, isUnderWay, version);
	const close = <button onClick={() => go({ burst: "" })}>Close</button>;

	// Its samples have all arrived by now.
	const lastState = useRef(burst?.state);
	useEffect(() => {
		if (lastState.current === "running") refresh();
		lastState.current = burst?.state;
	}, [burst?.state]);

	return <div className="chosen-burst" aria-busy={!burst && !error}>
		{error && <p className="notice bad" role="alert">{error} {!burst && close}</p>}
		{burst && <>
			<Line burst={burst} scope={scope} onChange={onChange}>
				{burst.hosts.some((host) => host.started) &&
					<Link className="button primary" to={burstChanges(scope, burst)}>Show its samples</Link>}
				{close}
			</Line>
			{burst.hosts.length > 0 &&
				<Table label="Hosts of the burst" rows={burst.hosts} columns={COLUMNS} sortKey="burst_sort" defaultSort="state" />}
		</>}
	</div>;
}

export function Bursts(props: Props & { refresh: () => void }): JSX.Element | null {
	const { scope, version, onChange } = props;
	const [showsAll, setShowsAll] = useState(false);
	const { data } = usePolled<{ bursts: Burst[] }>("bursts", { from: "now", match: hostConditions(scope.state.match), limit: 0 },
		({ bursts }) => bursts.some(isUnderWay), version);
	const others = (data?.bursts ?? []).filter(({ id, state }) => id !== scope.state.burst && state === "running");
	if (!others.length && !scope.state.burst) return null;

	return <section className="panel bursts" aria-label="Bursts">
		{scope.state.burst && <Chosen key={scope.state.burst} {...props} />}
		{others.slice(0, showsAll ? undefined : FEW).map((burst) =>
			<Line key={burst.id} burst={burst} scope={scope} onChange={onChange}>
				<button onClick={() => go({ burst: burst.id })}>Details</button>
			</Line>)}
		{others.length > FEW && !showsAll && <button onClick={() => setShowsAll(true)}>Show all {count(others.length)}</button>}
	</section>;
}
