'use strict';

// Calls work until the process has used so many more seconds of CPU time.
module.exports = function repeat(seconds, work) {
	const start = process.cpuUsage();
	for (let round = 0, used = start; used === start || used.user + used.system < seconds * 1e6;) {
		work(round++);
		used = process.cpuUsage(start);
	}
};
