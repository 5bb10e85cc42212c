// Builds and splits label conditions, in the syntax of the API's match.

/** JSON's escapes are all among Go's. */
export function equals(label: string, value: string): string {
	return `${label}=${JSON.stringify(value)}`;
}

export function escapeRegExp(text: string): string {
	return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

export function exactly(text: string): string {
	return `^${escapeRegExp(text)}$`;
}

function globs(patterns: string[]): string {
	const alternatives = patterns.map((pattern) => pattern.split("*").map(escapeRegExp).join(".*"));
	return JSON.stringify(alternatives.join("|"));
}

export function hostPatterns(patterns: string[]): string {
	return `host=~${globs(patterns)}`;
}

/** Exact, where the parameter host would take a * in a name for a wildcard. */
export function anyHost(hosts: string[]): string {
	return `host=~${JSON.stringify(hosts.map(escapeRegExp).join("|"))}`;
}

export interface Typed {
	label: string;
	operator: string;
	value: string;
}

export function splitTyped(text: string): Typed | null {
	const parts = /^[\s{]*([A-Za-z_][\w.]*)\s*(=~|!~|!=|==?)\s*([^]*)$/.exec(text);
	return parts && { label: parts[1], operator: parts[2].replace("==", "="), value: parts[3].trim() };
}

const QUOTED = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`/.source;

/** The conditions of a selector, one by one. Anything else stays whole, for the API to judge. */
export function splitSelector(text: string): string[] {
	const condition = new RegExp(`[\\w.]+\\s*(?:=~|!~|!=|=)\\s*(?:${QUOTED})`, "g");
	return /^[\s{},]*$/.test(text.replace(condition, "")) ? text.match(condition) ?? [] : [text];
}

/** As splitSelector, but values may lack their quotes, and then * is a wildcard. */
export function conditionsFrom(pasted: string): string[] {
	// Chat programs curl the quotes around a value.
	const text = pasted.replace(/([=~]\s*)“([^“”]*)”/g, '$1"$2"').replace(/^\s*\{([^]*)\}\s*$/, "$1");
	const typed = splitTyped(text);
	if (!typed || /^["'`]/.test(typed.value))
		return splitSelector(text.trim()).map((one) => one.replace(/^([\w.]+)\s*(=~|!~|!=|==?)\s*/,
			(_, label, operator) => label + operator.replace("==", "=")));
	const parts = text.split(/,(?=\s*[A-Za-z_][\w.]*\s*(?:=|![=~]))/);
	if (parts.length > 1) return parts.flatMap(conditionsFrom);
	const { label, operator, value } = typed;
	if (value.includes("*") && !operator.includes("~"))
		return [`${label}${operator === "=" ? "=~" : "!~"}${globs([value])}`];
	return [label + operator + JSON.stringify(value)];
}

/** Adds the overrides to the conditions, and drops the conditions on the same labels. */
export function override(conditions: string[], overrides: string[]): string[] {
	const labelOf = (condition: string): string | undefined => splitTyped(condition)?.label;
	const replaced = new Set(overrides.flatMap(splitSelector).map(labelOf));
	const kept = conditions.flatMap(splitSelector).filter((one) => !replaced.has(labelOf(one)));
	return [...kept, ...overrides];
}
