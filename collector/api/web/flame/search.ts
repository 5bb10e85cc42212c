// Finds the frames of a tree that match a search.
import { Tree } from "./tree";

export type NameTest = (text: string) => boolean;

/** Names are full of (, * and [, so the text matches as it stands, or else as a regular expression. */
export function nameTest(search: string): NameTest {
	const plain = search.trim().toLowerCase();
	let pattern: RegExp | null = null;
	try {
		pattern = new RegExp(search.trim(), "i");
	} catch {
		// Then it is only text.
	}
	return (text) => text.toLowerCase().includes(plain) || Boolean(pattern?.test(text));
}

export interface Matches {
	/** For each node, how many nodes before it match; so a subtree's count is a difference. */
	before: Int32Array;
	/** Each sample counts once, however many of its frames match. */
	share: number;
}

export function findMatches(tree: Tree, search: string): Matches | null {
	if (!search.trim()) return null;
	const test = nameTest(search);
	const matching = tree.frames.map((frame) => test(frame.name));
	const before = new Int32Array(tree.size + 1);
	let total = 0;
	for (let node = 1, covered = 0; node < tree.size; node++) {
		const matches = tree.frame[node] >= 0 && matching[tree.frame[node]];
		before[node + 1] = before[node] + Number(matches);
		if (matches && node >= covered) {
			total += tree.total[node];
			covered = tree.end[node];
		}
	}
	return { before, share: total / tree.total[0] };
}
