<?php
// sorts.php ROUNDS: goes in and out of callbacks all the time, both PHP's and internal ones.

function compare($a, $b) { return $a <=> $b; }

$words = array_map('md5', range(1, 1000));
for ($round = 0; $round < $argv[1]; $round++) {
    $copy = $words;
    usort($copy, 'compare');
    array_map('sha1', $words);
}
