// Draws the time axis below a chart.
import { useRef } from "react";
import { Span, ticks } from "../core/time";
import { useWidth } from "./use_canvas";

const TICK_WIDTH = 100;

export function Axis({ span, utc }: { span: Span; utc: boolean }): JSX.Element {
	const element = useRef<HTMLDivElement>(null);
	const most = Math.max(1, useWidth(element) / TICK_WIDTH);
	return <div className="axis" ref={element} aria-hidden>
		{ticks(span, most, utc).map(({ time, text }) =>
			<span key={time} style={{ left: `${100 * (time - span.from) / (span.to - span.from)}%` }}>{text}</span>)}
	</div>;
}
