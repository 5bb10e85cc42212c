// Turns the API's timelines into series for the charts.
import { HostTimeline, TimelinesAnswer } from "../core/answers";
import { Span } from "../core/time";

/** Sums over equal steps of time, which are called cells. Idling is left out. */
export interface Series {
	start: number;
	step: number;
	samples: number[];
	period: number[];
}

function without(values: number[], idling?: number[]): number[] {
	return idling ? values.map((value, cell) => value - idling[cell]) : values;
}

export function seriesOf(answer: TimelinesAnswer, { points }: HostTimeline): Series {
	return {
		start: Date.parse(answer.start ?? ""), step: answer.step_ns / 1e6,
		samples: without(points.samples, points.idle_samples), period: without(points.period, points.idle_period),
	};
}

/** The sum of the host's series. */
export function loadOf(host: HostTimeline): number {
	return host.period - host.idle_period;
}

export function sum(values: number[]): number {
	return values.reduce((total, value) => total + value, 0);
}

export function largest(values: number[]): number {
	return values.reduce((most, value) => Math.max(most, value), 0);
}

/** The answer must have a host. */
export function fleetSeries(answer: TimelinesAnswer): Series {
	const all = answer.hosts.map((host) => seriesOf(answer, host));
	const added = (key: "samples" | "period"): number[] =>
		all[0][key].map((_, cell) => sum(all.map((series) => series[key][cell])));
	return { ...all[0], samples: added("samples"), period: added("period") };
}

export function spanOfCells({ start, step }: Series, first: number, past: number): Span {
	return { from: start + first * step, to: start + past * step };
}

export function spanOf(series: Series): Span {
	return spanOfCells(series, 0, series.period.length);
}
