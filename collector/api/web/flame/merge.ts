// Merges two call trees into one, for a differential flame graph.
import { Frame, TreeAnswer } from "../core/answers";
import { buildTree, childrenOf, frameKey, PRUNED, ROOT, Tree } from "./tree";

/** A node's width is the mean of its two shares, so that code on one side only still shows. */
export interface Merged extends Tree {
	/** By node. NaN where that side's tree was pruned, so that its share is small but unknown. */
	share: number[];
	baseShare: number[];
	/** Whether the change is within three standard errors of sampling. */
	isNoise: (node: number) => boolean;
}

const ABSENT = -1;
const UNKNOWN = -2;

interface Pair {
	depth: number;
	frame: number;
	/** In each of the two trees. */
	nodes: number[];
}

/** Orders the frames of both trees by name, and maps each tree's frames to their index in that order. */
function mergeFrames(sides: Tree[]): { frames: Frame[]; mergedIndexes: number[][] } {
	const keys = sides.map((side) => side.frames.map(frameKey));
	const sorted = [...new Set(keys.flat())].sort();
	const indexOfKey = new Map(sorted.map((key, index) => [key, index]));
	const mergedIndexes = keys.map((ofSide) => ofSide.map((key) => indexOfKey.get(key) ?? PRUNED));
	const frames = new Array<Frame>(sorted.length);
	sides.forEach((side, i) => side.frames.forEach((frame, index) => (frames[mergedIndexes[i][index]] = frame)));
	return { frames, mergedIndexes };
}

function childPairs(sides: Tree[], mergedIndexes: number[][], pair: Pair): Pair[] {
	const children = pair.nodes.map((node, i) => new Map((node < 0 ? [] : childrenOf(sides[i], node))
		.map((child) => [mergedIndexes[i][sides[i].frame[child]] ?? PRUNED, child])));
	const frames = [...new Set(children.flatMap((ofSide) => [...ofSide.keys()]))];
	// As unsigned, PRUNED comes last.
	return frames.sort((a, b) => (a >>> 0) - (b >>> 0)).map((frame) => ({
		depth: pair.depth + 1,
		frame,
		nodes: children.map((ofSide, i) =>
			ofSide.get(frame) ?? (pair.nodes[i] === UNKNOWN || ofSide.has(PRUNED) ? UNKNOWN : ABSENT)),
	}));
}

/** The mean weight of the node's samples and of all others, as shares of the side. NaN where there are none. */
function meanWeights(side: Tree, node: number): number[] {
	const [samples, share] = node < 0 ? [0, 0] : [side.samples[node], side.total[node] / side.total[ROOT]];
	const others = side.samples[ROOT] - samples;
	return [samples ? share / samples : NaN, others ? (1 - share) / others : NaN];
}

/** A node of few heavy samples, as from a host with a low rate, is noisier than its share says. */
function withinNoise(sides: Tree[], nodes: number[], shares: number[]): boolean {
	const counts = sides.map((side) => side.samples[ROOT]);
	const pooled = (shares[0] * counts[0] + shares[1] * counts[1]) / (counts[0] + counts[1]);
	const [here, there] = sides.map((side, i) => {
		const [inside, outside] = meanWeights(side, nodes[i]).map((weight) => weight || 1 / counts[i]);
		return (1 - pooled) * inside + pooled * outside;
	});
	const error = Math.sqrt(pooled * (1 - pooled) * (here + there));
	// Half a sample on each side, as small counts are far from normal.
	return !(Math.abs(shares[0] - shares[1]) - (here + there) / 2 > 3 * error);
}

export function mergeTrees(current: Tree, base: Tree): Merged {
	const sides = [current, base];
	const { frames, mergedIndexes } = mergeFrames(sides);
	const nodes: TreeAnswer["nodes"] = [];
	const [share, baseShare]: number[][] = [[], []];
	const pairs: number[][] = [];
	const part = (values: Float64Array, side: Tree, node: number): number =>
		node < 0 ? 0 : values[node] / side.total[ROOT] || 0;

	const waiting: Pair[] = [{ depth: -1, frame: PRUNED, nodes: [ROOT, ROOT] }];
	for (let pair; (pair = waiting.pop());) {
		const [here, there] = pair.nodes;
		pairs.push(pair.nodes);
		share.push(here === UNKNOWN ? NaN : part(current.total, current, here));
		baseShare.push(there === UNKNOWN ? NaN : part(base.total, base, there));
		if (pair.depth >= 0)
			nodes.push([pair.depth, pair.frame, 0, (part(current.own, current, here) + part(base.own, base, there)) / 2]);
		for (const child of childPairs(sides, mergedIndexes, pair).reverse()) waiting.push(child);
	}

	const isNoise = (node: number): boolean => withinNoise(sides, pairs[node], [share[node], baseShare[node]]);
	return { ...buildTree({ frames, nodes }), share, baseShare, isNoise };
}
