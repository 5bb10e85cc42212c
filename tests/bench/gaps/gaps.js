// See gaps.c. The clock's unit is the millisecond here, and Node's own frames make half of the 15.
function sumGaps(duration) {
	let sum = 0;
	for (let last = performance.now(), end = last + duration, time; last < end; last = time) {
		time = performance.now();
		if (time - last > 0.0015 && time - last < 0.2)
			sum += time - last;
	}
	return sum;
}

function descend(depth, duration) {
	return depth ? relay(depth - 1, duration) : sumGaps(duration);
}

function relay(depth, duration) {
	return descend(depth - 1, duration);
}

require("readline").createInterface({ input: process.stdin })
	.on("line", (line) => console.log(Math.round(descend(6, line * 1e3) * 1e6)));
