// Draws the lanes that are in sight, so the cost does not grow with their number.
import { ThreadSpan } from "../core/answers";
import { themeColor } from "../core/theme";
import { Span } from "../core/time";
import { fitted } from "../flame/paint";
import { Lane, sharesOf, timeOf } from "./activity";
import { IDLE, isRunnable, RUNNING, stateNamed, STATES } from "./states";

export const LANE_HEIGHT = 22;
const BAR_HEIGHT = 18;
const LEAST_HEIGHT = 4;
const IDLE_HEIGHT = 2;
const TEXT_MARGIN = 5;
const STRIPE = 8;
const ORDER = Object.keys(STATES);

/** From the waker's lane to the lane of the thread that it woke. */
export interface Arrow {
	time: number;
	fromRow: number;
	toRow: number;
}

export interface Scene {
	lanes: Lane[];
	view: Span;
	arrows: Arrow[];
	scrollTop: number;
}

interface Brush {
	fill: string | CanvasPattern;
	color: string;
	ink: string;
}

function stripes(context: CanvasRenderingContext2D, color: string, ink: string): CanvasPattern | null {
	const tile = Object.assign(document.createElement("canvas"), { width: STRIPE, height: STRIPE }).getContext("2d");
	if (!tile) return null;
	tile.fillStyle = color;
	tile.fillRect(0, 0, STRIPE, STRIPE);
	Object.assign(tile, { strokeStyle: ink, globalAlpha: 0.6, lineWidth: 1.5 });
	for (const x of [0, STRIPE]) {
		tile.moveTo(x - STRIPE, STRIPE * 1.5);
		tile.lineTo(x + STRIPE, -STRIPE / 2);
	}
	tile.stroke();
	return context.createPattern(tile.canvas, "repeat");
}

function brushes(context: CanvasRenderingContext2D): (state: string) => Brush {
	const all = new Map(Object.values(STATES).map((state) => {
		const [color, ink] = [state.color, `${state.color}-ink`].map(themeColor);
		return [state, { color, ink, fill: state.striped && stripes(context, color, ink) || color }];
	}));
	return (state) => all.get(stateNamed(state)) as Brush;
}

function caption({ state, function: own }: ThreadSpan): string {
	return own && state !== RUNNING && !isRunnable(state) ? `${state} in ${own}` : state;
}

function paintArrow(context: CanvasRenderingContext2D, x: number, fromY: number, toY: number): void {
	const direction = Math.sign(toY - fromY);
	const path = new Path2D(`M${x} ${fromY} V${toY} m-4 ${-6 * direction} l4 ${6 * direction} l4 ${-6 * direction}`);
	path.moveTo(x, fromY);
	path.arc(x, fromY, 2, 0, 2 * Math.PI);
	for (const [color, lineWidth] of [["--panel", 4], ["--text", 1.5]] as const) {
		Object.assign(context, { strokeStyle: themeColor(color), lineWidth, lineJoin: "round" });
		context.stroke(path);
	}
}

export function paintLanes(context: CanvasRenderingContext2D, width: number, height: number, scene: Scene): void {
	const { lanes, view, scrollTop } = scene;
	const xOf = (time: number): number => (time - view.from) / (view.to - view.from) * width;
	const middleOf = (row: number): number => (row + 0.5) * LANE_HEIGHT - scrollTop;
	const brushOf = brushes(context);
	const idleColor = themeColor("--idle");
	context.font = `11px ${themeColor("--mono")}`;
	context.textBaseline = "middle";
	const letterWidth = context.measureText("m").width;

	/** The states of a mixed span lie one above the other. */
	function paintSpan(span: ThreadSpan, left: number, wide: number, middle: number, tall: number): void {
		const { [IDLE]: idle, ...busy } = sharesOf(span);
		context.fillStyle = idleColor;
		if (idle) context.fillRect(left, middle - IDLE_HEIGHT / 2, wide, IDLE_HEIGHT);
		const parts = Object.entries(busy).sort(([a], [b]) => ORDER.indexOf(a) - ORDER.indexOf(b));
		const scale = tall / span.length_ns;
		let y = middle - scale * parts.reduce((total, [, ns]) => total + ns, 0) / 2;
		for (const [state, ns] of parts) {
			context.fillStyle = brushOf(state).fill;
			context.fillRect(left, y, wide, ns * scale);
			y += ns * scale;
		}
	}

	function paintCaption(span: ThreadSpan, left: number, wide: number, middle: number): void {
		const letters = Math.floor((wide - 2 * TEXT_MARGIN) / letterWidth);
		if (span.shares || span.wait?.idle || letters < span.state.length) return;
		const text = letters < span.state.length + 8 ? span.state : fitted(caption(span), letters);
		const { color, ink } = brushOf(span.state);
		context.fillStyle = color;
		context.fillRect(left + 2, middle - 7, context.measureText(text).width + TEXT_MARGIN, 14);
		context.fillStyle = ink;
		context.fillText(text, left + TEXT_MARGIN, middle + 0.5);
	}

	const past = Math.min(lanes.length, Math.ceil((scrollTop + height) / LANE_HEIGHT));
	for (let row = Math.floor(scrollTop / LANE_HEIGHT); row < past; row++)
		for (const span of lanes[row].thread.spans) {
			const { from, to } = timeOf(lanes[row], span);
			if (to <= view.from || from >= view.to) continue;
			const left = Math.round(Math.max(0, xOf(from)));
			const wide = Math.max(1, Math.round(Math.min(width, xOf(to))) - left);
			// A span that is widened to a pixel keeps its area, or brief work would look like steady load.
			const tall = Math.max(LEAST_HEIGHT, BAR_HEIGHT * Math.min(1, xOf(to) - xOf(from)));
			paintSpan(span, left, wide > 8 && !span.shares ? wide - 1 : wide, middleOf(row), tall);
			paintCaption(span, left, wide, middleOf(row));
		}
	for (const { time, fromRow, toRow } of scene.arrows) paintArrow(context, xOf(time), middleOf(fromRow), middleOf(toRow));
}
