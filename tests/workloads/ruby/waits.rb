# ruby waits.rb: sleeps again and again in each of two threads, for about a minute.

def nap = sleep(0.01)
def main_waits = 6000.times { nap }
def other_waits = 6000.times { nap }

Thread.new { other_waits }
$stdout.syswrite("ready\n")
main_waits
