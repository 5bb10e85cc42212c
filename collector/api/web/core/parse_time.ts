// Parses times and spans as people type them.
import { around, DAY, formatDate, HOUR, MINUTE, SECOND, Span } from "./time";

export interface Calendar {
	now: number;
	utc: boolean;
	/** A time of day without a date is its latest occurrence up to here. */
	latest: number;
}

const UNITS: Record<string, number> = { ms: 1, s: SECOND, m: MINUTE, h: HOUR, d: DAY, w: 7 * DAY };
const DURATION = /(\d+(?:\.\d+)?) ?(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?) ?/g;
const DATE = /^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:t|,? |$)/;
const CLOCK = /^(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(am|pm)? ?(z|utc|[+-]\d\d:?\d\d)?$/;
/** The API counts nanoseconds in 63 bits. */
export const LAST_TIME = Date.UTC(2262, 0);

function tidy(text: string): string {
	return text.toLowerCase().replace(/\s+/g, " ").trim();
}

function pad(digits: string | number): string {
	return String(digits).padStart(2, "0");
}

function parseDuration(text: string): number {
	if (!text || text.replace(DURATION, "")) return NaN;
	let sum = 0;
	for (const [, count, unit] of text.matchAll(DURATION))
		sum += Number(count) * (UNITS[unit] ?? UNITS[unit[0]]);
	return Math.round(sum);
}

function parseCalendar(text: string, calendar: Calendar): number {
	const date = DATE.exec(text);
	const clock = CLOCK.exec(date ? text.slice(date[0].length) || "0:00" : text);
	if (!clock) return NaN;
	const [, hours, minutes, seconds = "00", fraction = "", half, zone] = clock;
	const hour = half ? (Number(hours) % 12) + (half === "pm" ? 12 : 0) : hours;
	const suffix = zone && /\d/.test(zone) ? `${zone.slice(0, 3)}:${zone.slice(-2)}`
		: zone || calendar.utc ? "Z" : "";
	const on = (day: string): number => Date.parse(
		`${day}T${pad(hour)}:${minutes}:${seconds}.${fraction.padEnd(3, "0").slice(0, 3)}${suffix}`);
	if (date) {
		const day = `${date[1]}-${pad(date[2])}-${pad(date[3])}`;
		// Browsers take February 30 for a day in March.
		return new Date(day).getUTCDate() === Number(date[3]) ? on(day) : NaN;
	}
	const today = Date.parse(formatDate(calendar.latest, calendar.utc));
	const candidates = [1, 0, -1, -2].map((days) => on(formatDate(today + days * DAY, true)));
	return candidates.find((time) => time <= calendar.latest) ?? NaN;
}

/** NaN for what is not a time. */
export function parseTime(typed: string, calendar: Calendar): number {
	const text = tidy(typed);
	const before = /^now ?- ?(.+)$/.exec(text) ?? /^(.+) ago$/.exec(text);
	const time = text === "now" ? calendar.now
		: before ? calendar.now - parseDuration(before[1])
		: /^\d{13}$/.test(text) ? Number(text)
		: /^\d{9,10}(\.\d+)?$/.test(text) ? Math.round(Number(text) * SECOND)
		: parseCalendar(text, calendar);
	return time >= 0 && time <= LAST_TIME ? time : NaN;
}

export interface TypedSpan extends Span {
	/** For a span that ends now, its start as the URL and the API spell it. */
	relative?: string;
}

/** A duration up to now, a day, the minutes around a time, or "A to B". */
export function parseSpan(typed: string, calendar: Calendar): TypedSpan | null {
	const text = tidy(typed).replace(/^(last|around|from) /, "");
	const ends = text.split(/ to | - | ?(?:–|—|\.\.) ?|(?<=^[\d:]{4,8})-(?=\d\d?:[\d:]+$)/);
	const duration = parseDuration(text.replace(/^now ?- ?| to now$/g, ""));
	let span: TypedSpan;
	if (duration) {
		const unit = ["d", "h", "m", "s", "ms"].find((one) => duration % UNITS[one] === 0) ?? "ms";
		const relative = `now-${duration / UNITS[unit]}${unit}`;
		span = { from: calendar.now - duration, to: calendar.now, relative };
	} else if (ends.length === 2) {
		const from = parseTime(ends[0], calendar);
		span = { from, to: from ? parseTime(ends[1], { ...calendar, latest: from + DAY - 1 }) : NaN };
	} else {
		const time = parseTime(text, calendar);
		span = DATE.exec(text)?.[0] === text ? { from: time, to: time + DAY } : around(time, 5 * MINUTE);
	}
	return span.from >= 0 && span.from < span.to ? span : null;
}
