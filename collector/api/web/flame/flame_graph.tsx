// The interactive flame graph: zooming, scrolling, hovering and keys.
import { KeyboardEvent, MouseEvent, ReactNode, useEffect, useLayoutEffect, useMemo, useRef, useState } from "react";
import { Point, Tooltip } from "../charts/tooltip";
import { useCanvas, useWidth } from "../charts/use_canvas";
import { Frame } from "../core/answers";
import { go, useUrlState } from "../core/state";
import { ColorScheme } from "./colors";
import { paintFlames, ROW_HEIGHT, rowsNeeded } from "./paint";
import { Matches } from "./search";
import { childrenOf, frameOf, idOf, nameOf, nodeAt, nodeWithId, ROOT, Tree } from "./tree";

interface Props {
	label: string;
	tree: Tree;
	color: ColorScheme;
	matches: Matches | null;
	/** The URL's parameter that holds the zoomed node. */
	zoomKey: "zoom" | "callers_zoom" | "callees_zoom";
	mostRows: number;
	describe: (node: number) => ReactNode;
	onInspect?: (frame: Frame) => void;
}

interface Viewport {
	left: number;
	extent: number;
}

const ZOOM_MS = 160;

/** Animates the viewport to the zoomed node, but jumps when the tree is a new one. */
function useViewport(tree: Tree, zoomed: number): Viewport {
	const goal = { left: tree.left[zoomed], extent: tree.total[zoomed] };
	const [shown, setShown] = useState({ tree, ...goal });
	useEffect(() => {
		if (shown.tree !== tree || matchMedia("(prefers-reduced-motion)").matches) {
			setShown({ tree, ...goal });
			return undefined;
		}
		if (shown.left === goal.left && shown.extent === goal.extent) return undefined;
		const began = performance.now();
		let request = requestAnimationFrame(function advance(): void {
			const rest = Math.max(0, 1 - (performance.now() - began) / ZOOM_MS) ** 3;
			const between = (key: keyof Viewport): number => goal[key] + (shown[key] - goal[key]) * rest;
			setShown({ tree, left: between("left"), extent: between("extent") });
			if (rest) request = requestAnimationFrame(advance);
		});
		return () => cancelAnimationFrame(request);
	}, [tree, zoomed]);
	return shown.tree === tree ? shown : goal;
}

/** Where an arrow key leads. Sideways it stays in the row, and within the zoomed node. */
function nodeAfterArrowKey(tree: Tree, zoomed: number, node: number, key: string): number {
	if (key === "ArrowUp") return tree.parent[node];
	if (key === "ArrowDown") {
		if (node < zoomed) return nodeAt(tree, zoomed, tree.depth[node] + 1, 0);
		return childrenOf(tree, node).sort((a, b) => tree.total[b] - tree.total[a])[0] ?? node;
	}
	const direction = key === "ArrowLeft" ? -1 : 1;
	for (let other = node + direction; other > zoomed && other < tree.end[zoomed]; other += direction)
		if (tree.depth[other] === tree.depth[node]) return other;
	return node;
}

export function FlameGraph({ label, tree, color, matches, zoomKey, mostRows, describe, onInspect }: Props): JSX.Element {
	const zoomId = useUrlState()[zoomKey];
	const zoomed = useMemo(() => nodeWithId(tree, zoomId), [tree, zoomId]);
	const scroller = useRef<HTMLDivElement>(null);
	const width = useWidth(scroller);
	const rows = useMemo(() => rowsNeeded(tree, zoomed, width), [tree, zoomed, width]);
	const height = Math.min(rows, mostRows) * ROW_HEIGHT;
	const { left, extent } = useViewport(tree, zoomed);
	const [scrollTop, setScrollTop] = useState(0);
	const [lastCursor, setCursor] = useState<{ tree: Tree; node: number; at: Point } | null>(null);
	const cursor = lastCursor?.tree === tree ? lastCursor : null;

	const scene = { tree, color, matches, left, extent, firstOwnRow: tree.depth[zoomed], scrollTop };
	const canvas = useCanvas(height, (context, wide) => paintFlames(context, wide, height, scene), Object.values(scene));

	function boxOf(node: number): { left: number; width: number; top: number } {
		const start = Math.max(0, (tree.left[node] - left) / extent * width);
		const wide = Math.min(tree.total[node] / extent * width, width - start);
		return { left: start, width: wide, top: tree.depth[node] * ROW_HEIGHT };
	}

	function reveal(node: number): void {
		const y = tree.depth[node] * ROW_HEIGHT;
		const element = scroller.current;
		if (element) element.scrollTop = Math.min(y, Math.max(element.scrollTop, y + ROW_HEIGHT - height));
	}

	// A link to a deep frame opens with that frame in sight.
	useLayoutEffect(() => {
		const element = scroller.current;
		const y = tree.depth[zoomed] * ROW_HEIGHT;
		if (element && (y < element.scrollTop || y > element.scrollTop + height * 0.75))
			element.scrollTop = y - 3 * ROW_HEIGHT;
	}, [zoomId, width > 0]);

	function nodeUnder(pointer: MouseEvent): number {
		const box = pointer.currentTarget.getBoundingClientRect();
		const row = Math.max(0, Math.floor((pointer.clientY - box.top + scrollTop) / ROW_HEIGHT));
		return nodeAt(tree, zoomed, row, left + (pointer.clientX - box.left) / box.width * extent);
	}

	function hover(pointer: MouseEvent): void {
		const node = nodeUnder(pointer);
		setCursor(node < 0 ? null : { tree, node, at: { x: pointer.clientX, y: pointer.clientY } });
	}

	function activate(node: number, inspect: boolean): void {
		const frame = frameOf(tree, node);
		if (inspect && frame && !frame.key) onInspect?.(frame);
		else if (node >= 0 && tree.total[node] > 0) go({ [zoomKey]: idOf(tree, node) });
	}

	function onKeyDown(key: KeyboardEvent): void {
		if (key.key.startsWith("Arrow") && !key.altKey) {
			const node = nodeAfterArrowKey(tree, zoomed, cursor?.node ?? zoomed, key.key);
			reveal(node);
			const [outer, inner] = [key.currentTarget.getBoundingClientRect(), boxOf(node)];
			const y = outer.top + inner.top - key.currentTarget.scrollTop + ROW_HEIGHT / 2;
			setCursor({ tree, node, at: { x: outer.left + inner.left, y } });
		} else if (key.key === "Enter" && cursor) activate(cursor.node, key.shiftKey);
		else if (key.key === "Escape") activate(ROOT, false);
		else return;
		key.preventDefault();
	}

	return <div className="flames" ref={scroller} style={{ height }} tabIndex={0} role="application"
		aria-label={`${label}. Arrow keys move, Enter zooms, Escape zooms out.`}
		onScroll={(scroll) => setScrollTop(scroll.currentTarget.scrollTop)}
		onKeyDown={onKeyDown} onBlur={() => setCursor(null)}>
		<div style={{ height: rows * ROW_HEIGHT }}>
			<canvas ref={canvas} onMouseMove={hover} onMouseLeave={() => setCursor(null)}
				onClick={(click) => activate(nodeUnder(click), click.shiftKey)} />
			{cursor && <i className="mark cursor" style={{ ...boxOf(cursor.node), height: ROW_HEIGHT - 1 }} />}
		</div>
		{cursor && <Tooltip at={cursor.at}>
			<b className="name">{nameOf(tree, cursor.node)}</b>
			<div className="muted">{frameOf(tree, cursor.node)?.dso ?? frameOf(tree, cursor.node)?.key}</div>
			{describe(cursor.node)}
		</Tooltip>}
	</div>;
}
