<?php
// For scenes.php.
Shop\spin('include');
