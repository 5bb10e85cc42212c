# ruby waits.rb: sleeps again and again in each of two threads, until it is killed.

def nap = sleep(0.01)
def main_waits = loop { nap }
def other_waits = loop { nap }

Thread.new { other_waits }
$stdout.syswrite("ready\n")
main_waits
