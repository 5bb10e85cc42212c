// The tooltip of the charts and flame graphs.
import { ReactNode } from "react";
import { createPortal } from "react-dom";

export interface Point {
	x: number;
	y: number;
}

const GAP = 14;

/** Beside a point of the viewport, on the side that has room. */
export function Tooltip({ at, children }: { at: Point; children: ReactNode }): JSX.Element {
	const { clientWidth, clientHeight } = document.documentElement;
	const style = {
		...(at.x < clientWidth * 0.6 ? { left: at.x + GAP } : { right: clientWidth - at.x + GAP }),
		...(at.y < clientHeight - 160 ? { top: at.y + GAP } : { bottom: clientHeight - at.y + GAP }),
	};
	return createPortal(<div className="tooltip" role="status" style={style}>{children}</div>, document.body);
}
