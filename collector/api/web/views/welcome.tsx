// Tells how to start an agent, while the collector has no samples.
import { collectorFlags, Command } from "../controls/command";
import { token } from "../core/api";

export function Welcome(): JSX.Element {
	const target = collectorFlags();
	return <section className="panel welcome">
		<h2>No samples yet</h2>
		<p>Start an agent on a host, to record all of it:</p>
		<Command text={`sudo perfleet-agent record ${target} -a`} />
		<p>Or record one command:</p>
		<Command text={`perfleet-agent record ${target} -- COMMAND`} />
		<p>Or send a file that perf has recorded:</p>
		<Command text={`perfleet-agent import ${target} perf.data`} />
		{token.get() && <p>FILE holds a token with the role <code>ingest</code>.</p>}
		<p className="muted" role="status">Waiting for the first samples. They appear here by themselves.</p>
	</section>;
}
