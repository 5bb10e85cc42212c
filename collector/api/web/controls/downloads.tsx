// The menu that downloads the selection in each export format.
import { MouseEvent, useState } from "react";
import { apiUrl, throwTruncated, Query, request, token } from "../core/api";
import { Menu } from "./widgets";

/** Raw samples have their fields, and take no weight. */
const RAW = { weight: "" };

const FORMATS: [route: string, file: string, purpose: string, query?: Query][] = [
	["export/perf.data", "perf.data", "for perf report and perf script", RAW],
	["export/symbols.tar", "symbols.tar", "its symbols, for perf --buildid-dir", RAW],
	["export/pprof", "profile.pb.gz", "for pprof and go build -pgo"],
	["export/firefox.json", "firefox.json", "for the Firefox Profiler"],
	["export/flamegraph.svg", "flamegraph.svg", "a flame graph to attach"],
	["export/folded", "stacks.folded", "one line for each stack"],
	["report", "report.csv", "the functions, for a spreadsheet", { format: "csv", limit: 0 }],
];

/** These show the frames that the page shows. pprof always has all. */
const AS_SHOWN = ["export/firefox.json", "export/flamegraph.svg", "export/folded", "report"];

interface Transfer {
	text: string;
	abort: AbortController;
	failed?: boolean;
}

/** A link cannot carry a token, so the file passes through the page. */
async function save(url: string, file: string, signal: AbortSignal, onProgress: (bytes: number) => void): Promise<void> {
	const response = await request(url, signal);
	let bytes = 0;
	const counter = new TransformStream<Uint8Array, Uint8Array>({
		transform(part, output) {
			onProgress(bytes += part.length);
			output.enqueue(part);
		},
	});
	const blob = await new Response(response.body?.pipeThrough(counter)).blob().catch(throwTruncated);
	const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
	Object.assign(document.createElement("a"), { href, download: file }).click();
	setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function Downloads({ selection, frames }: { selection: Query; frames: Query }): JSX.Element {
	const [transfer, setTransfer] = useState<Transfer | null>(null);

	function start(click: MouseEvent<HTMLAnchorElement>): void {
		if (!token.get()) return;
		click.preventDefault();
		const { href, download: file } = click.currentTarget;
		const abort = new AbortController();
		const update = (next: Transfer | null): void => setTransfer((shown) => shown?.abort === abort ? next : shown);
		setTransfer({ text: `Preparing ${file}…`, abort });
		save(href, file, abort.signal, (bytes) => update({ text: `${file}: ${(bytes / 1e6).toFixed(1)} MB`, abort }))
			.then(() => update(null), (error: Error) => {
				if (!abort.signal.aborted) setTransfer({ text: `${file}: ${error.message}`, abort, failed: true });
			});
	}

	return <>
		{transfer && <span className={transfer.failed ? "bad" : "muted"} role={transfer.failed ? "alert" : "status"}>
			{transfer.text}{" "}
			<button onClick={() => { transfer.abort.abort(); setTransfer(null); }}>{transfer.failed ? "Close" : "Cancel"}</button>
		</span>}
		<Menu label="Download">
			{FORMATS.map(([route, file, purpose, query]) =>
				<a key={route} download={file} onClick={start}
					href={apiUrl(route, { ...selection, ...query, ...AS_SHOWN.includes(route) && frames })}>
					<span className="name">{file}</span> <span className="muted">{purpose}</span>
				</a>)}
		</Menu>
	</>;
}
