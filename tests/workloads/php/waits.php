<?php
// waits.php COUNT: sleeps so often, after it has run long enough for the agent to know it.

function nap() { usleep(5000); }

time_nanosleep(0, 300_000_000);
for ($i = 0; $i < $argv[1]; $i++)
    nap();
