// node --require gates.js ...: waits for a byte of input before the program starts, and at its end.
'use strict';
const fs = require('fs');

function wait(word) {
	fs.writeSync(1, `${word}\n`);
	fs.readSync(0, Buffer.alloc(1));
}

wait('ready');
process.on('exit', () => wait('done'));
