# ruby waits.rb: sleeps 40 times in each of two threads.

def nap = sleep(0.01)
def main_waits = 40.times { nap }
def other_waits = 40.times { nap }

other = Thread.new { other_waits }
main_waits
other.join
