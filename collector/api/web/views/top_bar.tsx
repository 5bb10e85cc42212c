// The bar at the top of every view.
import { ReactNode } from "react";
import { setToken, token } from "../core/api";
import { useStore } from "../core/store";
import { dark, switchTheme } from "../core/theme";
import { pendingRequests } from "../core/use_answer";

function Progress(): JSX.Element | null {
	return useStore(pendingRequests) ? <div className="progress" role="progressbar" aria-label="Loading" /> : null;
}

export function TopBar({ actions, children }: { actions?: ReactNode; children?: ReactNode }): JSX.Element {
	const isDark = useStore(dark);
	return <header className="row top-bar">
		<h1><a href="."><img src="icon.svg" alt="" /> perfleet</a></h1>
		<nav className="grow">{children}</nav>
		{actions}
		<button onClick={switchTheme} title="Switch the theme">{isDark ? "Light" : "Dark"}</button>
		{useStore(token) && <button onClick={() => setToken(null)}>Forget token</button>}
		<Progress />
	</header>;
}
