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

function call1(duration) { return sumGaps(duration); }
function call2(duration) { return call1(duration); }
function call3(duration) { return call2(duration); }
function call4(duration) { return call3(duration); }
function call5(duration) { return call4(duration); }
function call6(duration) { return call5(duration); }
function call7(duration) { return call6(duration); }

require("readline").createInterface({ input: process.stdin })
	.on("line", (line) => console.log(Math.round(call7(line * 1e3) * 1e6)));
