// The interactive lanes of threads: scrolling, hovering, choosing, zooming and keys.
import { CSSProperties, KeyboardEvent, PointerEvent, useLayoutEffect, useRef, useState } from "react";
import { Axis } from "../charts/axis";
import { Point, Tooltip } from "../charts/tooltip";
import { useCanvas } from "../charts/use_canvas";
import { around, formatSpan, Span, widen } from "../core/time";
import { Activity, activityOf, Lane, spanIndexAt, threadKey, timeOf } from "./activity";
import { Arrow, LANE_HEIGHT, paintLanes } from "./paint";
import { Doing, ThreadName } from "./words";

interface Props {
	lanes: Lane[];
	view: Span;
	utc: boolean;
	/** The chosen span, and then those of its wakers. */
	chain: Activity[];
	/** The one of them whose stack is shown. */
	current?: Activity;
	onChoose: (activity: Activity) => void;
	onZoom: (span: Span) => void;
}

interface Cursor {
	lanes: Lane[];
	row: number;
	time: number;
	at: Point;
}

const MOST_ROWS = 22;
const LEAST_DRAG_PX = 5;

function clamp(value: number, least: number, most: number): number {
	return Math.max(least, Math.min(value, most));
}

function activityUnder({ lanes, row, time }: Cursor): Activity | undefined {
	const lane = lanes[row];
	const span = lane.thread.spans[spanIndexAt(lane, time)];
	return span && timeOf(lane, span).from <= time ? activityOf(lane, span) : undefined;
}

function CursorTooltip({ cursor, utc }: { cursor: Cursor; utc: boolean }): JSX.Element {
	const { thread } = cursor.lanes[cursor.row];
	const activity = activityUnder(cursor);
	return <Tooltip at={cursor.at}>
		<div><ThreadName thread={thread} /> <span className="muted">of process {thread.pid} on {thread.host}</span></div>
		{activity ? <>
			<div><Doing activity={activity} /></div>
			{activity.waker && <div>Woken by <ThreadName thread={activity.waker} /></div>}
			<div className="muted">{formatSpan(widen(activity, 1), utc, false)}</div>
		</> : <div>{thread.records_waits ? "Nothing is known of this time." : "No sample, and its waits are not recorded."}</div>}
	</Tooltip>;
}

/** The row and the time to which a key moves the cursor. Sideways it goes from span to span. */
function afterKey(lanes: Lane[], view: Span, { row, time }: Pick<Cursor, "row" | "time">, key: string): [number, number] | null {
	const rowMoves: Record<string, number | undefined> = { ArrowUp: -1, ArrowDown: 1, PageUp: -MOST_ROWS, PageDown: MOST_ROWS };
	const spanMoves: Record<string, number | undefined> = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
	const [down, right] = [rowMoves[key], spanMoves[key]];
	if (down) return [clamp(row + down, 0, lanes.length - 1), time];
	if (!right) return null;
	const { spans } = lanes[row].thread;
	const span = spans[clamp(spanIndexAt(lanes[row], time) + right, 0, spans.length - 1)];
	const { from, to } = span ? timeOf(lanes[row], span) : view;
	return [row, (from + to) / 2];
}

export function ThreadLanes({ lanes, view, utc, chain, current, onChoose, onZoom }: Props): JSX.Element {
	const scroller = useRef<HTMLDivElement>(null);
	const [scrollTop, setScrollTop] = useState(0);
	const [lastCursor, setCursor] = useState<Cursor | null>(null);
	const [pressed, setPressed] = useState<Cursor | null>(null);
	const cursor = lastCursor && lastCursor.row < lanes.length ? { ...lastCursor, lanes } : null;
	const height = Math.min(lanes.length, MOST_ROWS) * LANE_HEIGHT;
	const extent = view.to - view.from;

	const rowOf = ({ lane }: Activity): number => lanes.findIndex(({ thread }) => threadKey(thread) === threadKey(lane.thread));
	const rows = chain.map(rowOf);
	const arrows = chain.slice(1).map((_, index): Arrow => ({ time: chain[index].to, fromRow: rows[index + 1], toRow: rows[index] }))
		.filter(({ fromRow, toRow }) => fromRow >= 0 && toRow >= 0);
	const canvas = useCanvas(height, (context, width) => paintLanes(context, width, height, { lanes, view, arrows, scrollTop }),
		[lanes, view.from, view.to, JSON.stringify(arrows), scrollTop]);

	function reveal(row: number): void {
		const element = scroller.current;
		if (element && row >= 0) element.scrollTop = clamp(element.scrollTop, (row + 1) * LANE_HEIGHT - height, row * LANE_HEIGHT);
	}

	const currentRow = current ? rowOf(current) : -1;
	useLayoutEffect(() => reveal(currentRow), [currentRow]);

	function cursorAt({ clientX: x, clientY: y, currentTarget }: PointerEvent): Cursor {
		const box = currentTarget.getBoundingClientRect();
		const row = clamp(Math.floor((y - box.top + scrollTop) / LANE_HEIGHT), 0, lanes.length - 1);
		return { lanes, row, time: view.from + clamp((x - box.left) / box.width, 0, 1) * extent, at: { x, y } };
	}

	function dragged(end: Cursor | null): Span | null {
		if (!pressed || !end || Math.abs(end.at.x - pressed.at.x) < LEAST_DRAG_PX) return null;
		return widen({ from: Math.min(pressed.time, end.time), to: Math.max(pressed.time, end.time) }, 1);
	}

	function press(pointer: PointerEvent): void {
		if (pointer.button !== 0) return;
		pointer.currentTarget.setPointerCapture(pointer.pointerId);
		setPressed(cursorAt(pointer));
	}

	function cancel(): void {
		setPressed(null);
		setCursor(null);
	}

	function choose(chosen: Cursor): void {
		const activity = activityUnder(chosen);
		if (activity) onChoose(activity);
	}

	function release(pointer: PointerEvent): void {
		const span = dragged(cursorAt(pointer));
		cancel();
		if (span) onZoom(span);
		else if (pressed) choose(pressed);
	}

	function onKeyDown(key: KeyboardEvent): void {
		if (key.altKey || key.ctrlKey || key.metaKey) return;
		const shown = current && currentRow >= 0 ? current : view;
		const from = cursor ?? { row: Math.max(currentRow, 0), time: (Math.max(shown.from, view.from) + Math.min(shown.to, view.to)) / 2 };
		const moved = afterKey(lanes, view, from, key.key);
		const box = canvas.current?.getBoundingClientRect();
		if (moved && box) {
			const [row, time] = moved;
			reveal(row);
			const y = box.top + (row + 0.5) * LANE_HEIGHT - key.currentTarget.scrollTop;
			setCursor({ lanes, row, time, at: { x: box.left + (time - view.from) / extent * box.width, y } });
		} else if (key.key === "Enter" && cursor) choose(cursor);
		else if (key.key === "+" || key.key === "=") onZoom(around(from.time, extent / 2));
		else if (key.key === "-") onZoom(around(from.time, extent * 2));
		else if (key.key === "Escape") cancel();
		else return;
		key.preventDefault();
	}

	function across({ from, to }: Span): CSSProperties {
		const [left, right] = [from, to].map((time) => clamp(100 * (time - view.from) / extent, 0, 100));
		return left < right ? { left: `${left}%`, width: `${right - left}%` } : { display: "none" };
	}

	const mark = (kind: string, row: number, span?: Span): JSX.Element | null => span && row >= 0
		? <i key={`${kind} ${row} ${span.from}`} className={`mark ${kind}`}
			style={{ ...across(span), top: row * LANE_HEIGHT + 1, height: LANE_HEIGHT - 2 }} /> : null;
	const drag = dragged(cursor);
	const firstRow = Math.floor(scrollTop / LANE_HEIGHT);
	const manyHosts = lanes.some(({ thread }) => thread.host !== lanes[0].thread.host);

	return <div className={manyHosts ? "thread-lanes many-hosts" : "thread-lanes"}>
		<div className="scroller" ref={scroller} style={{ height }} tabIndex={0} role="application"
			aria-label="Lanes of threads. Arrow keys move, Enter chooses, plus and minus zoom."
			onScroll={(scroll) => setScrollTop(scroll.currentTarget.scrollTop)} onKeyDown={onKeyDown} onBlur={cancel}>
			<div className="names" style={{ height: lanes.length * LANE_HEIGHT }}>
				{lanes.slice(firstRow, firstRow + MOST_ROWS + 1).map(({ thread }, index) =>
					<div key={firstRow + index} className={rows.includes(firstRow + index) ? "chained" : ""}
						style={{ top: (firstRow + index) * LANE_HEIGHT }}
						title={`${thread.comm}, thread ${thread.tid} of process ${thread.pid} on ${thread.host}`}>
						{manyHosts && <span className="muted host">{thread.host}</span>}
						<span className="name">{thread.comm}</span> <span className="muted">{thread.tid}</span>
					</div>)}
			</div>
			<div className="spans">
				<canvas ref={canvas} onPointerDown={press} onPointerMove={(pointer) => setCursor(cursorAt(pointer))}
					onPointerUp={release} onPointerCancel={cancel} onPointerLeave={cancel} />
				{mark("chosen", currentRow, current)}
				{cursor && !drag && mark("cursor", cursor.row, activityUnder(cursor))}
				{drag && <i className="mark pick" style={{ ...across(drag), top: 0, bottom: 0 }} />}
			</div>
		</div>
		<div className="scroller"><div /><Axis span={view} utc={utc} /></div>
		{cursor && (drag ? <Tooltip at={cursor.at}><b>{formatSpan(drag, utc, false)}</b></Tooltip>
			: <CursorTooltip cursor={cursor} utc={utc} />)}
	</div>;
}
