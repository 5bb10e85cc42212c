// Rounds and formats times, which are whole milliseconds of fleet time.

export interface Span {
	from: number;
	to: number;
}

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const STEPS = [
	1, 2, 5, 10, 20, 50, 100, 200, 500,
	...[1, 2, 5, 10, 15, 30].map((count) => count * SECOND),
	...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
	...[1, 2, 3, 6, 12].map((count) => count * HOUR),
];

/** The smallest round step that cuts the span into at most so many parts. */
export function stepFor(span: Span, parts: number): number {
	const least = (span.to - span.from) / parts;
	return STEPS.find((step) => step >= least) ?? Math.ceil(least / DAY) * DAY;
}

export function widen(span: Span, step: number): Span {
	return { from: Math.floor(span.from / step) * step, to: Math.ceil(span.to / step) * step };
}

export function around(time: number, width: number): Span {
	return { from: Math.floor(time - width / 2), to: Math.ceil(time + width / 2) };
}

export function iso(time: number): string {
	return new Date(time).toISOString().replace(".000Z", "Z");
}

/** To the microsecond, for times within a thread's lane, which have fractions. */
export function fineIso(time: number): string {
	const micros = Math.round(time * 1000);
	return new Date(Math.floor(micros / 1000)).toISOString().replace("Z", `${String(micros % 1000).padStart(3, "0")}Z`);
}

/** Reads a time as the API writes it, and keeps the fraction of a millisecond. Gives NaN for anything else. */
export function parseFine(text: string): number {
	const [, whole, fraction = ""] = /^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?Z$/.exec(text) ?? [];
	return whole ? Date.parse(`${whole}Z`) + Number(`0${fraction}`) * SECOND : NaN;
}

export function isoSpan(span: Span): { from: string; to: string } {
	return { from: iso(span.from), to: iso(span.to) };
}

export function zoneOffset(time: number, utc: boolean): number {
	return utc ? 0 : -new Date(time).getTimezoneOffset() * MINUTE;
}

export function formatDate(time: number, utc: boolean): string {
	return new Date(time + zoneOffset(time, utc)).toISOString().slice(0, 10);
}

/** Shows just enough digits to tell apart times that lie one step apart. */
export function formatClock(time: number, utc: boolean, step: number): string {
	const end = step % SECOND ? 23 : step % MINUTE ? 19 : 16;
	return new Date(time + zoneOffset(time, utc)).toISOString().slice(11, end);
}

/** parseSpan reads it back. */
export function formatSpan({ from, to }: Span, utc: boolean, withDate = true): string {
	const step = [MINUTE, SECOND].find((unit) => from % unit === 0 && to % unit === 0) ?? 1;
	const [first, last] = [from, to].map((time) => `${formatDate(time, utc)} `);
	return `${withDate || first !== last ? first : ""}${formatClock(from, utc, step)} to ` +
		`${first === last ? "" : last}${formatClock(to, utc, step)}`;
}

export function ticks(span: Span, most: number, utc: boolean): { time: number; text: string }[] {
	const step = stepFor(span, most);
	const offset = zoneOffset(span.from, utc);
	const found = [];
	for (let time = Math.ceil((span.from + offset) / step) * step - offset; time < span.to; time += step) {
		const clock = formatClock(time, utc, step);
		found.push({ time, text: step >= DAY || clock === "00:00" ? formatDate(time, utc) : clock });
	}
	return found;
}
