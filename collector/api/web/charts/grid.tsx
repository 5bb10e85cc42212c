// A chart of time to drag over. Time runs up each column, and then on to the next.
import { CSSProperties, KeyboardEvent, PointerEvent, useRef, useState } from "react";
import { hasWaits } from "../core/events";
import { counted, duration } from "../core/format";
import { Scope } from "../core/scope";
import { formatSpan, Span } from "../core/time";
import { Series, spanOfCells, sum } from "./series";
import { Point, Tooltip } from "./tooltip";
import { Painter, useCanvas } from "./use_canvas";

export interface Mark extends Span {
	kind: "pick" | "base" | "outlier";
}

interface Props {
	scope: Scope;
	label: string;
	series: Series;
	rows: number;
	height: number;
	paint: Painter;
	marks: Mark[];
	onDrag: (span: Span) => void;
	/** For a single cell. */
	onClick: (span: Span) => void;
}

interface Cursor {
	cell: number;
	/** Where the drag began, if there is one. */
	anchor?: number;
	at: Point;
}

/** A drag up a thin column drifts sideways. Within this distance, it selects the shorter span. */
const DRAG_TOLERANCE_PX = 6;

function clamp(value: number, past: number): number {
	return Math.max(0, Math.min(value, past - 1));
}

/** The boxes that cover a range of cells: the rest of the first column, the whole columns, and the start of the last. */
function boxes(first: number, past: number, rows: number, columns: number): CSSProperties[] {
	const found = [];
	for (let cell = first; cell < past;) {
		const row = cell % rows;
		const whole = row ? 0 : Math.floor((past - cell) / rows);
		const tall = Math.min(rows - row, past - cell);
		found.push({
			left: `${100 * Math.floor(cell / rows) / columns}%`, width: `${100 * (whole || 1) / columns}%`,
			bottom: `${100 * row / rows}%`, height: `${100 * tall / rows}%`,
		});
		cell += whole * rows || tall;
	}
	return found;
}

function cellsOf({ cell, anchor = cell }: Cursor): [first: number, past: number] {
	return [Math.min(cell, anchor), Math.max(cell, anchor) + 1];
}

function CursorTooltip({ scope, series, cursor }: { scope: Scope; series: Series; cursor: Cursor }): JSX.Element {
	const [first, past] = cellsOf(cursor);
	const ms = (past - first) * series.step;
	return <Tooltip at={cursor.at}>
		<b>{formatSpan(spanOfCells(series, first, past), scope.calendar.utc, false)}</b>
		<div>
			{scope.unit.rate(sum(series.period.slice(first, past)), ms)}
			{!hasWaits(scope.event) && ` · ${counted(sum(series.samples.slice(first, past)), "sample")}`} in {duration(ms * 1e6)}
		</div>
	</Tooltip>;
}

export function Grid({ scope, label, series, rows, height, paint, marks, onDrag, onClick }: Props): JSX.Element {
	const cells = series.period.length;
	const columns = Math.ceil(cells / rows);
	const canvas = useCanvas(height, paint, [series]);
	const [cursor, setCursor] = useState<Cursor | null>(null);
	const pressedX = useRef<number | null>(null);

	function cursorAt(pointer: PointerEvent): Cursor {
		const box = pointer.currentTarget.getBoundingClientRect();
		const row = clamp(Math.floor((box.bottom - pointer.clientY) / box.height * rows), rows);
		const cellAbove = (x: number): number =>
			clamp(clamp(Math.floor((x - box.left) / box.width * columns), columns) * rows + row, cells);
		let cell = cellAbove(pointer.clientX);
		const [pressed, anchor] = [pressedX.current, cursor?.anchor];
		if (pressed !== null && anchor !== undefined && Math.abs(pointer.clientX - pressed) < DRAG_TOLERANCE_PX &&
			Math.abs(cellAbove(pressed) - anchor) < Math.abs(cell - anchor)) cell = cellAbove(pressed);
		return { cell, at: { x: pointer.clientX, y: pointer.clientY } };
	}

	function press(pointer: PointerEvent): void {
		if (pointer.button !== 0) return;
		pointer.currentTarget.setPointerCapture(pointer.pointerId);
		const pressed = cursorAt(pointer);
		pressedX.current = pointer.clientX;
		setCursor({ ...pressed, anchor: pressed.cell });
	}

	function move(pointer: PointerEvent): void {
		setCursor({ ...cursorAt(pointer), anchor: pressedX.current === null ? undefined : cursor?.anchor });
	}

	function cancel(): void {
		pressedX.current = null;
		setCursor(null);
	}

	function choose(chosen: Cursor): void {
		const [first, past] = cellsOf(chosen);
		cancel();
		(past - first > 1 ? onDrag : onClick)(spanOfCells(series, first, past));
	}

	function release(pointer: PointerEvent): void {
		if (pressedX.current !== null) choose({ ...cursorAt(pointer), anchor: cursor?.anchor });
	}

	function cellAt(time: number): number {
		return Math.max(0, Math.min((time - series.start) / series.step, cells));
	}

	function onKeyDown(key: KeyboardEvent): void {
		const moves: Record<string, number | undefined> = {
			ArrowRight: rows, ArrowLeft: -rows, ArrowUp: 1, ArrowDown: -1,
			PageDown: 10 * rows, PageUp: -10 * rows, Home: -cells, End: cells,
		};
		const distance = moves[key.key];
		if (distance && !key.altKey) {
			const from = cursor?.cell ?? Math.floor(scope.pick ? cellAt(scope.pick.from) : 0);
			const cell = clamp(from + distance, cells);
			const box = key.currentTarget.getBoundingClientRect();
			setCursor({
				cell,
				anchor: key.shiftKey ? cursor?.anchor ?? clamp(from, cells) : undefined,
				at: { x: box.left + box.width * cell / cells, y: box.bottom },
			});
		} else if (key.key === "Enter" && cursor) choose(cursor);
		else if (key.key === "Escape") cancel();
		else return;
		key.preventDefault();
	}

	const overlay = (kind: string, first: number, past: number): JSX.Element[] =>
		boxes(first, past, rows, columns).map((style, i) => <i key={i} className={`mark ${kind}`} style={style} />);

	return <div className="grid" tabIndex={0} role="application"
		aria-label={`${label}. Arrow keys move, Shift extends, Enter chooses.`}
		onPointerDown={press} onPointerMove={move} onPointerUp={release} onPointerCancel={cancel}
		onPointerLeave={cancel} onBlur={cancel} onKeyDown={onKeyDown}>
		<canvas ref={canvas} />
		{marks.map((mark) => overlay(mark.kind, Math.floor(cellAt(mark.from)), Math.ceil(cellAt(mark.to))))}
		{cursor && overlay("cursor", ...cellsOf(cursor))}
		{cursor && <CursorTooltip scope={scope} series={series} cursor={cursor} />}
	</div>;
}
