<?php
// sorts.php: in each round, sorts so often, with callbacks that are PHP's and internal ones.

function compare($a, $b) { return $a <=> $b; }

$words = array_map('md5', range(1, 1000));
while (print("ready\n") and $count = (float) fgets(STDIN))
    for ($i = 0; $i < $count; $i++) {
        $copy = $words;
        usort($copy, 'compare');
        array_map('sha1', $words);
    }
