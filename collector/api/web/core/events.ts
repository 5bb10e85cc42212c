// Says what kind of thing an event's periods are, and how to write them.
import { duration, magnitude } from "./format";

export const OFF_CPU = "offcpu-time";
export const WALL_TIME = "wall-time";

/** How to write an event's periods. */
export interface Unit {
	amount: (period: number) => string;
	rate: (period: number, ms: number) => string;
}

export function isOffCpu(eventName: string): boolean {
	return eventName.startsWith(OFF_CPU);
}

export function isWallTime(eventName: string): boolean {
	return eventName.startsWith(WALL_TIME);
}

export function isCpuClock(eventName: string): boolean {
	return /^(cpu|task)-clock\b/.test(eventName);
}

export function isLatency(eventName: string): boolean {
	return eventName.startsWith("latency:");
}

export function hasWaits(eventName: string): boolean {
	return isOffCpu(eventName) || isWallTime(eventName);
}

export function isField(key: string): boolean {
	return key.startsWith("field_");
}

export function isKeyOfWaits(key: string): boolean {
	return key === "wait" || key === "waker";
}

export function eventTitle(eventName: string): string {
	const meaning = isOffCpu(eventName) ? " (waiting)" : isWallTime(eventName) ? " (running and waiting)" : "";
	return eventName + meaning || "none";
}

/** What a second of period in each second amounts to, in the singular and the plural. */
function rateNouns(eventName: string): [one: string, many: string] | null {
	if (isOffCpu(eventName)) return ["thread waiting", "threads waiting"];
	if (isWallTime(eventName)) return ["thread", "threads"];
	if (isLatency(eventName)) return ["call at once", "calls at once"];
	return isCpuClock(eventName) ? ["CPU", "CPUs"] : null;
}

export function unitOf(eventName: string, weight: string): Unit {
	const nouns = weight ? null : rateNouns(eventName);
	if (!nouns) return { amount: magnitude, rate: (period, ms) => `${magnitude(period * 1000 / ms)}/s` };
	return {
		amount: duration,
		rate(period, ms) {
			const figure = magnitude(period / 1e6 / ms);
			return `${figure} ${nouns[figure === "1" ? 0 : 1]}`;
		},
	};
}
