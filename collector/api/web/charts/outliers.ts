// Finds the moments at which a host did much more, or much less, than it usually does.
import { Span } from "../core/time";
import { Series, spanOfCells, sum } from "./series";

export interface Outlier extends Span {
	/** Its period, as a multiple of the usual. */
	ratio: number;
	/** Roughly in standard deviations. */
	score: number;
}

/** A cell this far from the usual is part of a run, and a run this far is an outlier. */
const CELL_DEVIATIONS = 1.5;
const RUN_DEVIATIONS = 6;
const FEWEST_CELLS = 20;
/** The noise of waits is at least so many threads. */
const LEAST_THREADS = 0.1;
/** A gap stands out if it is so many times as long as nine in ten distances between samples. */
const GAP_FACTOR = 9;
/** Trimming narrows the spread, and real load has longer tails than a bell curve. */
const TAIL_ALLOWANCE = 1.5;

interface UsualLoad {
	usual: number;
	noise: number;
	oneSample: number;
	/** The cells from the first sample to the last, without those two, which are part empty. */
	first: number;
	past: number;
}

function usualLoadOf({ samples, period, step }: Series, ofWaits: boolean): UsualLoad | null {
	const first = period.findIndex(Boolean) + 1;
	let past = period.length - 1;
	while (past > 0 && !period[past]) past--;
	if (past - first < FEWEST_CELLS) return null;

	// A trimmed mean, because outliers would otherwise raise the usual load and the spread.
	const sorted = Float64Array.from(period.slice(first, past)).sort();
	const trim = Math.ceil(sorted.length / 25);
	const middle = Array.from(sorted.subarray(trim, sorted.length - trim));
	const usual = sum(middle) / middle.length;
	const spread = TAIL_ALLOWANCE * Math.sqrt(sum(middle.map((value) => (value - usual) ** 2)) / middle.length);

	// Sampling is off by a part of a sample at any time. Waits are measured, and not sampled.
	const weights = Float64Array.from(period.map((value, cell) => samples[cell] && value / samples[cell]).filter(Boolean)).sort();
	const oneSample = ofWaits ? 0 : weights[weights.length >> 1] ?? 0;
	const noise = Math.max(spread, usual / 20, oneSample / 3, ofWaits ? LEAST_THREADS * step * 1e6 : 0);
	return noise > 0 ? { usual, noise, oneSample, first, past } : null;
}

/** Where most cells are empty, samples come singly, and a few together are likelier than a bell curve says. */
function sparseScore({ usual, oneSample }: UsualLoad, mean: number, cells: number): number {
	if (usual >= oneSample || mean <= usual) return Infinity;
	const [seen, expected] = [mean / oneSample * cells, Math.max(usual / oneSample, 0.05) * cells];
	return 2 * Math.sqrt(seen * Math.log(seen / expected) - seen + expected);
}

/** Under a light load most cells are empty, so no single cell tells of a stall. A long run of empty cells does. */
function findGaps(series: Series, { first, past }: UsualLoad): Outlier[] {
	const runs: [first: number, past: number][] = [];
	for (let cell = first, start = first; cell <= past; cell++) {
		if (!series.period[cell]) continue;
		runs.push([start, cell]);
		start = cell + 1;
	}
	const lengths = Float64Array.from(runs, ([from, to]) => to - from + 1).sort();
	const usualGap = lengths[Math.floor(lengths.length * 0.9)];
	return runs.length < FEWEST_CELLS ? [] : runs.filter(([from, to]) => to - from >= GAP_FACTOR * usualGap)
		.map(([from, to]) => ({ ...spanOfCells(series, from, to), ratio: 0, score: 2 * Math.sqrt((to - from) / usualGap) }));
}

/** Returns the strongest outlier first. Of waits, only more than usual is one. */
export function findOutliers(series: Series, ofWaits: boolean): Outlier[] {
	const load = usualLoadOf(series, ofWaits);
	if (!load) return [];
	const deviation = (cell: number): number => (series.period[cell] - load.usual) / load.noise;
	const found: Outlier[] = [];
	for (let first = load.first, past; first < load.past; first = Math.max(past, first + 1)) {
		const sign = Math.sign(deviation(first));
		past = first;
		while (past < load.past && sign * deviation(past) > CELL_DEVIATIONS) past++;
		if (past === first) continue;
		const mean = sum(series.period.slice(first, past)) / (past - first);
		const score = Math.min(Math.abs(mean - load.usual) / load.noise * Math.sqrt(past - first),
			sparseScore(load, mean, past - first));
		const ratio = mean / load.usual;
		// A server always has many threads that wait, so a stall adds little to their number.
		if (score < RUN_DEVIATIONS || (ratio > 0.6 && ratio < (ofWaits ? 1.1 : 1.5))) continue;
		found.push({ ...spanOfCells(series, first, past), ratio, score });
	}
	const gaps = findGaps(series, load).filter((gap) => !found.some(({ from, to }) => from < gap.to && gap.from < to));
	return [...found, ...gaps].filter(({ ratio }) => !ofWaits || ratio > 1).sort((a, b) => b.score - a.score);
}
