// The colour schemes of flame graphs.
import { Merged } from "./merge";
import { frameOf, hash, PRUNED, Tree } from "./tree";

export type ColorScheme = (node: number, isDark: boolean) => string;

function neutral(isDark: boolean): string {
	return isDark ? "#939cae" : "#dde1e8";
}

/** Each binary has a warm hue of its own, the kernel is blue and managed code is green. Shades tell neighbours apart. */
export function byBinary(tree: Tree): ColorScheme {
	const known = [new Map<number, string>(), new Map<number, string>()];
	return (node, isDark) => {
		const frame = frameOf(tree, node);
		if (!frame || frame.key) return neutral(isDark);
		let color = known[Number(isDark)].get(tree.frame[node]);
		if (!color) {
			const shade = hash(frame.name);
			const hue = (frame.kernel ? 200 : frame.language ? 112 : 8 + hash(frame.dso ?? "") % 5 * 9) + shade % 12;
			const lightness = (isDark ? 57 : 67) + (shade >>> 8) % 13;
			color = `hsl(${hue} ${(isDark ? 72 : 90) - (frame.kernel ? 18 : frame.language ? 36 : 0)}% ${lightness}%)`;
			known[Number(isDark)].set(tree.frame[node], color);
		}
		return color;
	};
}

/** Red grew and blue shrank, the stronger the larger the change is beside the node's own size. */
export function byChange(tree: Merged): ColorScheme {
	return (node, isDark) => {
		if (tree.frame[node] === PRUNED || tree.isNoise(node)) return neutral(isDark);
		const [share, base] = [tree.share[node], tree.baseShare[node]];
		const strength = Math.sqrt(Math.abs(share - base) / Math.max(share, base));
		const lightness = Math.round((isDark ? 84 : 93) - (isDark ? 24 : 27) * strength);
		return `hsl(${share > base ? 4 : 212} ${isDark ? 75 : 88}% ${lightness}%)`;
	};
}

/** From orange for a node that only ran to blue for one that only waited. The legend in charts.css has the same stops. */
export function byWaiting(tree: Tree, waiting?: Float64Array): ColorScheme {
	return (node, isDark) => {
		if (!waiting) return neutral(isDark);
		const lean = 2 * waiting[node] / tree.total[node] - 1;
		return `hsl(${lean > 0 ? 205 : 32} ${Math.round(85 * Math.abs(lean))}% ${Math.round((isDark ? 76 : 86) - 16 * Math.abs(lean))}%)`;
	};
}
