<?php
// waits.php: in each round, sleeps so often.

function nap() { usleep(5000); }

while (print("ready\n") and $count = (float) fgets(STDIN))
    for ($i = 0; $i < $count; $i++)
        nap();
