// Formats counts, durations, shares and periods.
export function count(value: number): string {
	return value.toLocaleString("en-US");
}

export function counted(value: number, noun: string): string {
	return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

function scaled(value: number, units: [size: number, name: string][]): string {
	const [size, unit] = units.find(([least]) => Math.abs(value) >= least * 0.9995) ?? units[units.length - 1];
	return `${count(Number((value / size).toPrecision(3)))}${unit}`;
}

export function duration(ns: number): string {
	if (ns === 0) return "0";
	return scaled(ns, [[864e11, " d"], [36e11, " h"], [6e10, " min"], [1e9, " s"], [1e6, " ms"],
		[1e3, " µs"], [1, " ns"]]);
}

export function ago(ms: number): string {
	const unit = [864e5, 36e5, 6e4].find((size) => ms >= 2 * size) ?? 1e3;
	return `${duration(Math.max(1, Math.round(ms / unit)) * unit * 1e6)} ago`;
}

export function magnitude(value: number): string {
	return scaled(value, [[1e15, " P"], [1e12, " T"], [1e9, " G"], [1e6, " M"], [1e3, " k"], [1, ""]]);
}

/** What is not nothing never reads as 0. */
export function percent(share: number): string {
	return share > 0 && share < 0.00005 ? "<0.01%" : `${(100 * (share || 0)).toFixed(2)}%`;
}

export function percentChange(change: number): string {
	return `${change < 0 ? "−" : "+"}${(100 * Math.abs(change)).toFixed(2)}%`;
}
