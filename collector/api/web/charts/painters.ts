// Paints a series on a canvas, as bars or as a heat map.
import { dark, themeColor } from "../core/theme";
import { largest, Series, sum } from "./series";
import { Painter } from "./use_canvas";

type Color = [red: number, green: number, blue: number];

/** From no samples to the most. The legend in charts.css has the same stops. */
const HEAT: Record<"light" | "dark", Color[]> = {
	light: [[255, 255, 255], [253, 212, 158], [239, 101, 72], [110, 0, 20]],
	dark: [[13, 15, 20], [84, 42, 96], [226, 88, 62], [255, 244, 170]],
};

export function bars({ period }: Series, most = largest(period)): Painter {
	return (context, width, height) => {
		const barWidth = width / period.length;
		context.fillStyle = themeColor("--bar");
		context.beginPath();
		period.forEach((value, cell) => {
			const tall = value && Math.max(1, value / most * (height - 2));
			context.rect(cell * barWidth, height - tall, barWidth - (barWidth > 6 ? 1 : 0), tall);
		});
		context.fill();
	};
}

/** A host's usual load gets a third of the scale at most, so that both lulls and bursts show. */
export function heat({ period }: Series, rows: number): Painter {
	return (context, width, height) => {
		const stops = HEAT[dark.get() ? "dark" : "light"];
		const most = Math.max(largest(period), 3 * sum(period) / period.filter(Boolean).length || 1);
		const columns = Math.ceil(period.length / rows);
		const image = new ImageData(columns, rows);
		period.forEach((value, cell) => {
			const level = value && Math.max(value / most * (stops.length - 1), 0.3);
			const below = Math.min(Math.floor(level), stops.length - 2);
			const color = stops[below].map((part, i) => part + (stops[below + 1][i] - part) * (level - below));
			image.data.set([...color, 255], 4 * ((rows - 1 - cell % rows) * columns + Math.floor(cell / rows)));
		});
		const cells = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
		cells.getContext("2d")?.putImageData(image, 0, 0);
		context.imageSmoothingEnabled = false;
		context.drawImage(cells, 0, 0, width, height);
	};
}
