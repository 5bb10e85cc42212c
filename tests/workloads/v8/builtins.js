// node builtins.js SECONDS: spins in callbacks of V8's builtins, which have no CFI.
'use strict';
const repeat = require('./repeat.js');

function spin(x) {
	for (let i = 0; i < 200; i++) x = (Math.imul(x, 1103515245) + 12345) | 0;
	return x;
}

const list = [3, 1, 2];
const methods = ['map', 'filter', 'forEach', 'reduce', 'every', 'findIndex', 'flatMap', 'sort'];

repeat(Number(process.argv[2]), () => {
	for (let i = 0; i < 100; i++) {
		for (const method of methods) list[method](spin);
		Array.from(list, spin);
		new Map([[1, 2]]).forEach(spin);
		'12'.replace(/\d/g, spin);
		new Proxy(spin, { apply: () => spin(i) })();
	}
});
