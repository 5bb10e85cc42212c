// A call tree laid out for drawing: arrays by node, in preorder, so that a subtree is a slice.
import { Frame, TreeAnswer } from "../core/answers";

export interface Tree {
	frames: Frame[];
	size: number;
	frame: Int32Array;
	depth: Int32Array;
	parent: Int32Array;
	/** The first node after the subtree. */
	end: Int32Array;
	/** A hash of the names on the way to the node, which stay the same when the samples change. */
	pathHash: Uint32Array;
	/** In the unit of total. */
	left: Float64Array;
	total: Float64Array;
	own: Float64Array;
	samples: Float64Array;
}

export const ROOT = 0;
/** Frames that are not in frames. */
export const PRUNED = -1;
export const EVERYTHING = -2;

export function frameKey(frame: Frame): string {
	return `${frame.name}\0${frame.dso ?? ""}`;
}

export function hash(text: string): number {
	let value = 0x811c9dc5;
	for (let i = 0; i < text.length; i++) value = Math.imul(value ^ text.charCodeAt(i), 0x01000193);
	return value >>> 0;
}

export function buildTree({ frames, nodes }: Pick<TreeAnswer, "frames" | "nodes">): Tree {
	const size = nodes.length + 1;
	const [frame, depth, parents, end] = [0, 1, 2, 3].map(() => new Int32Array(size));
	const [left, total, own, samples] = [0, 1, 2, 3].map(() => new Float64Array(size));
	const pathHash = new Uint32Array(size);
	const frameHash = frames.map((one) => hash(frameKey(one)));
	const path = [ROOT];

	frame[ROOT] = EVERYTHING;
	for (let node = 1; node < size; node++) {
		const [level, index, ownSamples, period] = nodes[node - 1];
		const above = parents[node] = path[level];
		path[level + 1] = node;
		depth[node] = level + 1;
		frame[node] = index;
		samples[node] = ownSamples;
		total[node] = own[node] = period;
		pathHash[node] = Math.imul(pathHash[above] ^ (pathHash[above] >>> 15), 0x2c1b3c6d) + (frameHash[index] ?? 1);
	}
	for (let node = size - 1; node > ROOT; node--) {
		end[node] ||= node + 1;
		end[parents[node]] ||= end[node];
		total[parents[node]] += total[node];
		samples[parents[node]] += samples[node];
	}
	end[ROOT] = size;
	const nextLeft = new Float64Array(size);
	for (let node = 1; node < size; node++) {
		nextLeft[node] = left[node] = nextLeft[parents[node]];
		nextLeft[parents[node]] += total[node];
	}
	return { frames, size, frame, depth, parent: parents, end, pathHash, left, total, own, samples };
}

export function frameOf(tree: Tree, node: number): Frame | undefined {
	return tree.frames[tree.frame[node]];
}

export function nameOf(tree: Tree, node: number): string {
	return frameOf(tree, node)?.name ?? (node === ROOT ? "all" : "(smaller calls)");
}

export function childrenOf(tree: Tree, node: number): number[] {
	const children = [];
	for (let child = node + 1; child < tree.end[node]; child = tree.end[child]) children.push(child);
	return children;
}

/** A short name for the URL. */
export function idOf(tree: Tree, node: number): string {
	return node === ROOT ? "" : tree.pathHash[node].toString(36);
}

export function nodeWithId(tree: Tree, id: string): number {
	return id ? Math.max(tree.pathHash.indexOf(parseInt(id, 36)), ROOT) : ROOT;
}

/** The node in a row that covers an offset, among those visible around the zoomed node; or -1. */
export function nodeAt(tree: Tree, zoomed: number, row: number, offset: number): number {
	let node = zoomed;
	while (tree.depth[node] > row) node = tree.parent[node];
	while (tree.depth[node] < row) {
		const past = tree.end[node];
		for (node++; node < past && tree.left[node] + tree.total[node] <= offset;) node = tree.end[node];
		if (node >= past) return -1;
	}
	return node;
}

/** For each node of the whole, the total of the same node in a tree of a part of its samples. */
export function totalsIn(part: Tree, whole: Tree): Float64Array {
	const totals = new Float64Array(whole.size);
	const keyOf = (tree: Tree, node: number): string => {
		const frame = frameOf(tree, node);
		return frame ? frameKey(frame) : "";
	};
	for (const pairs = [[ROOT, ROOT]]; pairs.length;) {
		const [inPart, node] = pairs.pop() as number[];
		totals[node] = Math.min(part.total[inPart], whole.total[node]);
		const children = new Map(childrenOf(whole, node).map((child) => [keyOf(whole, child), child]));
		for (const child of childrenOf(part, inPart)) {
			const same = children.get(keyOf(part, child));
			if (same) pairs.push([child, same]);
		}
	}
	return totals;
}
