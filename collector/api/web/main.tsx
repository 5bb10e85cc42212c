// Starts the page, and chooses between the token prompt, the welcome text and the explorer.
import { Component, ReactNode, useEffect } from "react";
import { createRoot } from "react-dom/client";
import { Await, Warnings } from "./controls/status";
import { SpanAnswer } from "./core/answers";
import { token, tokenPromptReason } from "./core/api";
import { useUrlState } from "./core/state";
import { useStore } from "./core/store";
import { Generation, pendingRequests, useAnswer } from "./core/use_answer";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/charts.css";
import "./styles/threads.css";
import "./styles/bursts.css";
import { Explorer } from "./views/explorer";
import { TokenPrompt } from "./views/token_prompt";
import { TopBar } from "./views/top_bar";
import { Welcome } from "./views/welcome";

const EMPTY_POLL_MS = 2000;
const LIVE_POLL_MS = 10_000;

function Collector(): JSX.Element {
	const span = useAnswer<SpanAnswer>("span", {});
	const { live, to } = useUrlState();
	const pollMs = span.data && !span.data.from ? EMPTY_POLL_MS : live && !to ? LIVE_POLL_MS : 0;

	useEffect(() => {
		if (!pollMs) return undefined;
		// A refresh would cancel a slow query, time after time.
		const timer = setInterval(() => pendingRequests.get() || document.hidden || span.retry(), pollMs);
		return () => clearInterval(timer);
	}, [pollMs, span.loading]);

	if (span.data?.from)
		return <Generation.Provider value={span.data.now}><Explorer span={span.data} refresh={span.retry} /></Generation.Provider>;
	return <><TopBar /><main>
		<Warnings warnings={span.data?.warnings} />
		{span.data ? <Welcome /> : <Await answer={span}>{() => null}</Await>}
	</main></>;
}

function Page(): JSX.Element {
	const reason = useStore(tokenPromptReason);
	const current = useStore(token);
	return reason === null ? <Collector key={current} /> : <><TopBar /><main><TokenPrompt reason={reason} /></main></>;
}

/** Shows a rendering error, for which React would leave a blank page. */
class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error }> {
	state: { error?: Error } = {};

	static getDerivedStateFromError(error: Error): { error: Error } {
		return { error };
	}

	render(): ReactNode {
		return !this.state.error ? this.props.children : <main>
			<p className="notice bad" role="alert">The page failed: {String(this.state.error)}. <a href=".">Start again</a></p>
		</main>;
	}
}

createRoot(document.getElementById("page") as HTMLElement).render(<ErrorBoundary><Page /></ErrorBoundary>);
