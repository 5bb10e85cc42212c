// React hooks that measure an element and paint a canvas.
import { DependencyList, RefObject, useLayoutEffect, useRef, useState } from "react";
import { useStore } from "../core/store";
import { dark } from "../core/theme";

export type Painter = (context: CanvasRenderingContext2D, width: number, height: number) => void;

export function useWidth(element: RefObject<HTMLElement>): number {
	const [width, setWidth] = useState(0);
	useLayoutEffect(() => {
		const observer = new ResizeObserver(([entry]) => setWidth(entry.contentRect.width));
		if (element.current) observer.observe(element.current);
		setWidth(element.current?.clientWidth ?? 0);
		return () => observer.disconnect();
	}, []);
	return width;
}

/** Paints in CSS pixels at the screen's resolution, and again when the size or the theme changes. */
export function useCanvas(height: number, paint: Painter, inputs: DependencyList): RefObject<HTMLCanvasElement> {
	const canvas = useRef<HTMLCanvasElement>(null);
	const width = useWidth(canvas);
	const isDark = useStore(dark);
	useLayoutEffect(() => {
		const context = canvas.current?.getContext("2d");
		if (!context || !width) return;
		context.canvas.style.height = `${height}px`;
		context.canvas.width = Math.round(width * devicePixelRatio);
		context.canvas.height = Math.round(height * devicePixelRatio);
		context.scale(context.canvas.width / width, context.canvas.height / height);
		paint(context, width, height);
	}, [width, height, isDark, ...inputs]);
	return canvas;
}
