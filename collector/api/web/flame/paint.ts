// Draws what is on the screen and wider than a sliver, so the cost does not grow with the tree.
import { dark, themeColor } from "../core/theme";
import { ColorScheme } from "./colors";
import { Matches } from "./search";
import { nameOf, ROOT, Tree } from "./tree";

export const ROW_HEIGHT = 20;
/** Narrower nodes are drawn as one bar with their narrow siblings, and without their children. */
export const SLIVER = 2;
const TEXT_MARGIN = 4;
/** Frames are light in both themes. */
const INK = "#14171d";

export interface Scene {
	tree: Tree;
	color: ColorScheme;
	matches: Matches | null;
	/** The viewport: the part of the tree that fills the width. */
	left: number;
	extent: number;
	/** Rows above it are the zoomed node's callers. */
	firstOwnRow: number;
	scrollTop: number;
}

export function rowsNeeded(tree: Tree, zoomed: number, width: number): number {
	const least = SLIVER * tree.total[zoomed] / width;
	let deepest = 0;
	for (let node = zoomed; node < tree.end[zoomed]; node = tree.total[node] < least ? tree.end[node] : node + 1)
		deepest = Math.max(deepest, tree.depth[node]);
	return deepest + 1;
}

/** Shortens a name. Namespaces and package paths are dropped first, as adjacent frames share them. */
export function fitted(text: string, letters: number): string {
	if (text.length <= letters) return text;
	const short = text.replace(/^(?:[\w.-]+(?:::|\/))+(?=[A-Za-z_~])/, "…");
	return short.length <= letters ? short : `${short.slice(0, letters - 1)}…`;
}

export function paintFlames(context: CanvasRenderingContext2D, width: number, height: number, scene: Scene): void {
	const { tree, matches } = scene;
	const scale = width / scene.extent;
	const isDark = dark.get();
	const [fadedInk, found, sliver] = ["--text", "--found", "--sliver"].map(themeColor);
	const xOf = (offset: number): number => Math.max(0, Math.min((offset - scene.left) * scale, width));
	const anyMatch = (first: number, past: number): boolean =>
		matches !== null && matches.before[past] > matches.before[first];

	context.font = `12px ${themeColor("--mono")}`;
	context.textBaseline = "middle";
	const letterWidth = context.measureText("m").width;

	for (let node = ROOT, next; node < tree.size; node = next) {
		const x = xOf(tree.left[node]);
		const y = tree.depth[node] * ROW_HEIGHT - scene.scrollTop;
		let right = xOf(tree.left[node] + tree.total[node]);
		next = tree.end[node];
		if (right === x || y >= height) continue;

		if (right - x < SLIVER) {
			const isFound = anyMatch(node, next);
			while (next < tree.size && tree.parent[next] === tree.parent[node] &&
				tree.total[next] * scale < SLIVER && (right - x < 1 || anyMatch(next, tree.end[next]) === isFound)) {
				right = xOf(tree.left[next] + tree.total[next]);
				next = tree.end[next];
			}
			context.globalAlpha = 1;
			context.fillStyle = anyMatch(node, next) ? found : sliver;
			context.fillRect(x, y, Math.max(right - x - 0.5, 0.5), ROW_HEIGHT - 1);
			continue;
		}

		next = node + 1;
		if (y <= -ROW_HEIGHT) continue;
		const isFound = anyMatch(node, node + 1);
		const faded = !isFound && (matches !== null || tree.depth[node] < scene.firstOwnRow);
		context.globalAlpha = faded ? 0.35 : 1;
		context.fillStyle = isFound ? found : scene.color(node, isDark);
		context.fillRect(x, y, right - x - (right - x > 4 ? 1 : 0.5), ROW_HEIGHT - 1);

		const room = right - x - 2 * TEXT_MARGIN;
		if (room < 3 * letterWidth) continue;
		context.globalAlpha = faded ? 0.85 : 1;
		context.fillStyle = faded ? fadedInk : INK;
		context.fillText(fitted(nameOf(tree, node), Math.floor(room / letterWidth)),
			x + TEXT_MARGIN, y + ROW_HEIGHT / 2, room);
	}
}
