import { HostTimeline, TimelinesAnswer } from "../core/answers";
import { Span } from "../core/time";

/** Sums over equal steps of time, which are called cells. */
export interface Series {
	start: number;
	step: number;
	samples: number[];
	period: number[];
}

export function seriesOf(answer: TimelinesAnswer, host: HostTimeline): Series {
	return { start: Date.parse(answer.start ?? ""), step: answer.step_ns / 1e6, ...host.points };
}

export function sum(values: number[]): number {
	return values.reduce((total, value) => total + value, 0);
}

export function largest(values: number[]): number {
	return values.reduce((most, value) => Math.max(most, value), 0);
}

/** The answer must have a host. */
export function fleetSeries(answer: TimelinesAnswer): Series {
	const added = (key: "samples" | "period"): number[] =>
		answer.hosts[0].points[key].map((_, cell) => sum(answer.hosts.map((host) => host.points[key][cell])));
	return { ...seriesOf(answer, answer.hosts[0]), samples: added("samples"), period: added("period") };
}

export function spanOfCells({ start, step }: Series, first: number, past: number): Span {
	return { from: start + first * step, to: start + past * step };
}

export function spanOf(series: Series): Span {
	return spanOfCells(series, 0, series.period.length);
}
