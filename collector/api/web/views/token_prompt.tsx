// The form that asks for a token.
import { FormEvent, useState } from "react";
import { setToken } from "../core/api";

export function TokenPrompt({ reason }: { reason: string }): JSX.Element {
	const [problem, setProblem] = useState(reason);

	function submit(form: FormEvent<HTMLFormElement>): void {
		form.preventDefault();
		const fields = new FormData(form.currentTarget);
		const typed = String(fields.get("token")).trim().replace(/^(authorization:\s*)?bearer\s+/i, "");
		if (/^[!-~]+$/.test(typed)) setToken(typed, fields.has("lasting"));
		else setProblem("a token is printable ASCII without spaces");
	}

	return <form className="panel welcome" onSubmit={submit}>
		<h2>This collector needs a token</h2>
		<p>Enter one with the role <code>read</code>, from the collector's <code>--tokens</code> file.</p>
		<div className="row">
			<input className="grow" name="token" type="password" aria-label="Token" autoComplete="current-password"
				required autoFocus />
			<button className="primary">Open</button>
		</div>
		<p><label><input name="lasting" type="checkbox" /> Remember it in this browser</label></p>
		{problem && <p className="notice bad" role="alert">Refused: {problem}.</p>}
	</form>;
}
