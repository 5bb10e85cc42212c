// Tells how to start an agent, while the collector has no samples.
import { CopyButton } from "../controls/widgets";
import { token } from "../core/api";

function shellWord(text: string): string {
	return /^[\w:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function Command({ text }: { text: string }): JSX.Element {
	return <div className="row command"><code className="grow">{text}</code><CopyButton label="Copy" text={() => text} /></div>;
}

export function Welcome(): JSX.Element {
	const url = new URL(".", location.href);
	const target = `--collector ${shellWord(url.origin + url.pathname.slice(0, -1))}${token.get() ? " --token-file FILE" : ""}`;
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
