// Switches between the light and the dark theme.
import { readStored, writeStored, Store } from "./store";

const system = matchMedia("(prefers-color-scheme: dark)");
export const dark = new Store(false);

function apply(choice: string | null): void {
	const wanted = choice ? choice === "dark" : system.matches;
	document.documentElement.dataset.theme = wanted ? "dark" : "light";
	dark.set(wanted);
}

/** A switch back to the system's theme follows the system again. */
export function switchTheme(): void {
	const choice = dark.get() !== system.matches ? null : dark.get() ? "light" : "dark";
	writeStored("localStorage", "theme", choice);
	apply(choice);
}

export function themeColor(variable: string): string {
	return getComputedStyle(document.documentElement).getPropertyValue(variable);
}

system.addEventListener("change", () => apply(readStored("localStorage", "theme")));
apply(readStored("localStorage", "theme"));
