# ruby churn.rb: until it is killed, defines code, runs it and drops it, while the heap is collected
# and compacted. The number in a method's name is also in those of its class and its file.

def count_down(count)
  count -= 1 while count > 0
end

def run(number)
  eval(<<~CODE, TOPLEVEL_BINDING.dup, "file#{number}.rb")
    class Class#{number}
      def method#{number} = (1..1).each { count_down(300_000) }
    end
    Class#{number}.new.method#{number}
  CODE
  Object.send(:remove_const, "Class#{number}")
end

$stdout.syswrite("ready\n")
(1..).each do |number|
  run(number)
  (number % 4).zero? ? GC.compact : GC.start
end
