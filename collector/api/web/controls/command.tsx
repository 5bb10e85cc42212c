// A command line to copy into a shell.
import { token } from "../core/api";
import { CopyButton } from "./widgets";

export function shellWord(text: string): string {
	return /^[\w:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** The flags with which a program reaches this page's collector. */
export function collectorFlags(): string {
	const url = new URL(".", location.href);
	return `--collector ${shellWord(url.origin + url.pathname.slice(0, -1))}${token.get() ? " --token-file FILE" : ""}`;
}

export function Command({ text }: { text: string }): JSX.Element {
	return <div className="row command"><code className="grow">{text}</code><CopyButton label="Copy" text={() => text} /></div>;
}
